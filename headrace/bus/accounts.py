"""The accounts and permissions of a deployment, in the server's configuration format."""

import json
from collections import defaultdict
from collections.abc import Mapping

from headrace.bus.credentials import inbox_prefix
from headrace.bus.grants import USER_INFO, badge, last_of
from headrace.bus.roles import Rights, Scope, rights_of, role_of
from headrace.subjects import Subjects

_HEADER = "# Written by `headrace keys`. It holds no secret. Use it so: accounts { include THIS_FILE }\n"
_PULL_RESPONSE = {"response_type": "stream", "response_threshold": "30s"}


def accounts(public_keys: Mapping[str, str], scope: Scope, quota_bytes: int = 0) -> str:
    """One account has the streams. A key that is kept apart reaches them through what its own account imports."""
    home = scope.names.root.upper()
    users, others = [], {}
    exports: dict[tuple[str, str], list[str]] = defaultdict(list)
    for key, public in sorted(public_keys.items()):
        rights = rights_of(key, scope)
        inbox = f"{inbox_prefix(public)}.>"
        if not role_of(key).apart:
            users.append(_user(key, public, rights | Rights([inbox], [inbox]), scope))
            continue
        account = f"{home}~{key}"
        crossing = [("service", each) for each in rights.publish] + [("stream", each) for each in rights.subscribe]
        for kind_and_subject in crossing:
            exports[kind_and_subject].append(account)
        others[account] = {
            # The key is alone in its account, so any client's default inbox is private there.
            "users": [_user(key, public, rights | Rights(["_INBOX.>"], ["_INBOX.>"]), scope)],
            "imports": [{kind: {"account": home, "subject": subject}} for kind, subject in crossing],
        }
    exported = [
        {kind: subject, "accounts": importers, **(_PULL_RESPONSE if ".MSG.NEXT." in subject else {})}
        for (kind, subject), importers in exports.items()
    ]
    jetstream = {"max_file": quota_bytes} if quota_bytes else "enabled"
    main = {"jetstream": jetstream, "users": users, "exports": exported, "mappings": _direct_gets(scope.names)}
    every = {home: main, **others}
    return _HEADER + "".join(f'"{name}": {json.dumps(each, indent=1)}\n' for name, each in every.items())


def _direct_gets(names: Subjects) -> dict[str, str]:
    shard, run, *lane = (f"{{{{wildcard({number})}}}}" for number in range(1, 7))
    asked, got = names.entries("*", "*", "*.*.*.*"), names.entries(shard, run, ".".join(lane))
    streams = map(names.run_stream, range(names.shards))
    return {last_of(names.root, stream, asked): f"$JS.API.DIRECT.GET.{stream}.{got}" for stream in streams}


def _user(key: str, public: str, rights: Rights, scope: Scope) -> dict[str, object]:
    publish = [badge(scope.names.root, key), USER_INFO, *rights.publish]
    return {"nkey": public, "permissions": {"publish": {"allow": publish}, "subscribe": {"allow": rights.subscribe}}}
