"""What the server lets this connection do. Knowing it turns a request that would time out into an error."""

import re
from collections.abc import Iterable

import msgspec

from headrace.errors import SetupError

USER_INFO = "$SYS.REQ.USER.INFO"

_BADGE = re.compile(r"([^.]+)\.key\.([^.]+)")


class ForbiddenError(SetupError):
    """The key in use lacks a right."""


class _Rule(msgspec.Struct):
    allow: list[str] | None = None
    deny: list[str] | None = None


class _Permissions(msgspec.Struct):
    publish: _Rule | None = None
    subscribe: _Rule | None = None


class _User(msgspec.Struct):
    permissions: _Permissions | None = None


class _Server(msgspec.Struct):
    id: str


class _UserInfo(msgspec.Struct):
    server: _Server
    data: _User | None = None


def answered_by(user_info: bytes) -> str:
    return msgspec.json.decode(user_info, type=_UserInfo).server.id


def badge(root: str, key: str) -> str:
    """Nothing is sent here. The right to do so tells a process which key it has."""
    return f"{root}.key.{key}"


def last_of(root: str, stream: str, subject: str) -> str:
    """A direct get by another name, for a permission that has a `*` before its end.

    To a permission, `*` covers the token `>`, and server 2.10 answers a get that has one there with any message.
    The mapping from this name to the get does not take that token.
    """
    return f"{root}.last.{stream}.{subject}"


def matcher(patterns: Iterable[str]) -> re.Pattern[str]:
    wild = {"*": r"[^.]+", ">": r".+"}
    return re.compile("|".join(r"\.".join(wild.get(t) or re.escape(t) for t in each.split(".")) for each in patterns))


class _Filter:
    def __init__(self, rule: _Rule | None) -> None:
        self._allow = matcher(rule.allow if rule and rule.allow else [">"])
        self._deny = matcher(rule.deny if rule and rule.deny else [])

    def __call__(self, subject: str) -> bool:
        return bool(self._allow.fullmatch(subject)) and not self._deny.fullmatch(subject)


class Grants:
    def __init__(self, permissions: _Permissions) -> None:
        self.may_publish = _Filter(permissions.publish)
        self.may_subscribe = _Filter(permissions.subscribe)
        allowed = (permissions.publish and permissions.publish.allow) or ()
        found = next(filter(None, map(_BADGE.fullmatch, allowed)), None)
        self.root, self.key = found.groups() if found else ("", "")
        """Empty unless `headrace keys` wrote the permissions."""

    @classmethod
    def of(cls, user_info: bytes) -> "Grants | None":
        """None for a user with no restriction."""
        user = msgspec.json.decode(user_info, type=_UserInfo).data
        return cls(user.permissions) if user and user.permissions else None


def forbidden(grants: Grants | None, subject: str) -> ForbiddenError:
    if not (grants and grants.key):
        return ForbiddenError(
            f"The NATS server does not let these credentials use {subject}. Grant that, or use `headrace keys`."
        )
    from headrace.bus.roles import advice  # Only a refusal needs the table.

    return ForbiddenError(advice(grants.root, grants.key, subject))
