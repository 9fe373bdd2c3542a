"""GitHub on loopback: its JWTs, narrowed tokens, signatures, sizes, pages and rate limits as documented, and Git."""

import asyncio
import hmac
import html
import json
import re
import time
from base64 import b64decode, b64encode
from collections import defaultdict
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cache
from tempfile import TemporaryDirectory

import httpx
import jwt
from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.chat.double import PAUSES, Double, Fault, Post, RefusedError, Thread
from tests.support.chat.git_server import GitServer
from tests.support.waiting import wait_for

APP, INSTALLATION, SLUG, OWNER = "4242", 77, "helper-app", "acme"
TOKEN, SECRET = "ghs_dummy", "dummy-webhook-secret"
BOT = {"login": f"{SLUG}[bot]", "type": "Bot"}
EVENTS = ["issues", "issue_comment", "pull_request", "pull_request_review", "pull_request_review_comment"]
_CODE = re.compile(r"(?ms)(^```.*?^```$|(?<!\\)`[^`\n]+`)")
_PING = re.compile(r"(?<![A-Za-z0-9])@[A-Za-z0-9]")
_CLOSES = re.compile(r"(?i)\b(close[sd]?|fix(e[sd])?|resolve[sd]?):? +(\S*#\d|\S*/issues/\d)")


@cache
def private_key(number=0):
    key = rsa.generate_private_key(65537, 2048)
    form = serialization.PrivateFormat.TraditionalOpenSSL
    return key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()).decode(), key.public_key()


def _refusal(status, message, headers=None):
    return web.json_response({"message": message}, status=status, headers=headers)


def _named(request):
    return "{owner}/{name}".format_map(request.match_info)


def _user(login):
    return {"login": login, "type": "Bot" if login.endswith("[bot]") else "User"}


class GitHubDouble(Double):
    name = "github"
    members = ("writer", "maintainer")
    stranger = "passer-by"
    required = "GITHUB_WEBHOOK_SECRET"
    pings = "@writer @acme/team &#64;writer"
    has_buttons = takes_files = sends_files = hears_chatter = False

    def __init__(self):
        super().__init__()
        self.access = {"writer": "write", "maintainer": "admin"}
        """Anyone else can read."""
        self.permissions = {"contents": "write", "issues": "write", "metadata": "read", "pull_requests": "write"}
        self.issues = defaultdict(dict)
        """By repository and number, pull requests too."""
        self.comments = defaultdict(list)
        """By repository, `issues` or `pulls`, and number."""
        self.reactions = []
        self.deliveries = []
        self.tokens = {}
        self.stalled = set()
        """Any of `(repository, step)`, where a step is `fetch`, or the answer to a `push` or to opening a `pull`."""
        self.waiting = set()
        """Those at which the bridge has come to wait."""
        self.broken = set()
        """Repositories for which Git gets a 403."""
        self.limited_until = 0
        self.page = 100
        self.down = False

    @property
    def secrets(self):
        basic = b64encode(f"x-access-token:{TOKEN}".encode()).decode()
        return TOKEN, basic, SECRET, private_key()[0].splitlines()[3]

    @property
    def env(self):
        variables = {"GITHUB_API_URL": f"{self.url}/api/v3", "GITHUB_APP_ID": APP, self.required: SECRET}
        return variables | {"GITHUB_APP_PRIVATE_KEY": private_key()[0]}

    @contextmanager
    def running(self):
        with TemporaryDirectory() as root, super().running():
            self.git = GitServer(root)
            yield self

    def add_routes(self, router):
        repo = "repos/{owner}/{name}"
        for method, path, needs, handle in [
            ("GET", "app", None, self._app),
            ("GET", "app/hook/config", None, self._hook),
            ("GET", "app/hook/deliveries", None, self._deliveries),
            ("POST", "app/hook/deliveries/{id}/attempts", None, self._redeliver),
            ("GET", "app/installations", None, self._installations),
            ("POST", f"app/installations/{INSTALLATION}/access_tokens", None, self._token),
            ("GET", f"{repo}/installation", None, self._installation),
            ("GET", repo, "metadata", self._repository),
            ("GET", repo + "/collaborators/{user}/permission", "metadata", self._permission),
            ("GET", f"{repo}/issues", "issues", self._issues),
            ("POST", f"{repo}/issues", "issues", self._open_issue),
            ("GET", f"{repo}/pulls", "pull_requests", self._pulls),
            ("POST", f"{repo}/pulls", "pull_requests", self._open_pull),
            ("GET", repo + "/{kind:issues|pulls}/{number}", "issues", self._issue),
            ("PATCH", repo + "/pulls/{number}", "pull_requests", self._edit_pull),
            ("GET", repo + "/{kind:issues|pulls}/{number}/comments", "issues", self._comments),
            ("POST", repo + "/{kind:issues}/{number}/comments", "issues", self._comment),
            ("POST", repo + "/{kind:pulls}/{number}/comments/{first}/replies", "pull_requests", self._comment),
            ("POST", repo + r"/{on:issues/\d+|(?:issues|pulls)/comments/\d+}/reactions", "issues", self._react),
        ]:
            router.add_route(method, f"/api/v3/{path}", self._guarded(needs, handle))
        router.add_route("*", "/{owner}/{name}.git/{path:.*}", self._git)

    def channel(self, kind="plain"):
        return f"{OWNER}/{kind}-{next(self.numbers)}"

    def glob(self, kind):
        return f"{OWNER}/{kind}-*"

    def issue(self, repository, body="Something is wrong.", user=None, labels=(), title="A fault", **more):
        number = len(self.issues[repository]) + 1
        issue = {"number": number, "title": title, "body": body, "state": "open", "comments": 0}
        issue |= {"user": _user(user or self.stranger), "labels": [{"name": name} for name in labels]}
        self.issues[repository][number] = issue | more
        return Thread(repository, str(number))

    def pull(self, repository, branch, files, fork=None):
        """A person's."""
        ref = f"refs/pull/{len(self.issues[repository]) + 1}/head" if fork else branch
        self.git.commit(repository, files, ref, "main")
        return self.issue(repository, **self._sides(repository, branch, "main", fork, ref))

    def pulls(self, repository):
        """The bridge's."""
        return [each for each in self.issues[repository].values() if "head" in each and each["user"] == BOT]

    def say(self, where, text, user=None, *, mention=True, files=(), on_line=False):
        thread = where if isinstance(where, Thread) else self.issue(where)
        number, _, first = thread.id.partition("/")
        comment = {"id": next(self.numbers), "body": f"@{SLUG} " * mention + text, "user": _user(user or "writer")}
        if first or on_line:
            comment |= {"path": "app.py", "line": 1, "diff_hunk": "@@ -1 +1 @@\n+the-hunk"}
            comment |= {"in_reply_to_id": int(first)} if first else {}
            thread = Thread(thread.channel, f"{number}/{first or comment['id']}")
        self._keep(thread, comment)
        kind = "pull_request_review_comment" if "path" in comment else "issue_comment"
        self.announce(kind, "created", thread, user, comment=comment)
        return thread

    def announce(self, kind, action, thread, user=None, **more):
        issue = self.issues[thread.channel][int(thread.id.partition("/")[0])]
        payload = {"action": action, "repository": {"full_name": thread.channel.title()}}
        payload |= {"sender": _user(user or "writer"), "installation": {"id": INSTALLATION}}
        payload["pull_request" if kind.startswith("pull") else "issue"] = issue
        self._last = {"guid": f"guid-{next(self.numbers)}", "event": kind, "action": action}, payload | more
        self.repeat()

    def repeat(self):
        """With no bridge, the delivery fails and only the log has it."""
        wait_for(lambda: self._deliver(*self._last) == 200 or not self.bridge_url)

    def request(self, body, kind="issue_comment", secret=SECRET, **headers):
        signature = "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest()
        headers = {"X-GitHub-Event": kind, "X-Hub-Signature-256": signature} | headers
        return self.http.post(f"{self.bridge_url}/github/events", content=body, headers=headers)

    def _deliver(self, delivery, payload):
        status = 0
        with suppress(httpx.TransportError):
            status = self.request(json.dumps(payload).encode(), delivery["event"]).status_code if self.bridge_url else 0
        logged = {"id": next(self.numbers), "status_code": status, "delivered_at": datetime.now(UTC).isoformat()}
        self.deliveries.insert(0, (delivery | logged, payload))
        return status

    def _sides(self, repository, head, base, fork=None, ref=None):
        head = {"ref": head, "repo": {"full_name": fork or repository}, "at": ref or head}
        return {"pull_request": {}, "head": head, "base": {"ref": base, "at": base}}

    def _keep(self, thread, comment):
        number, _, first = thread.id.partition("/")
        self.comments[thread.channel, "pulls" if first else "issues", number].append(comment)
        self.issues[thread.channel][int(number)]["comments"] += not first

    def _guarded(self, needs, handle):
        async def guarded(request):
            if self.down:
                return _refusal(503, "Service Unavailable")
            bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
            if not (bearer in self.tokens if needs else self._is_the_app(bearer)):
                return _refusal(401, "Bad credentials")
            if needs and time.time() < self.limited_until:
                limit = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(self.limited_until)}
                return _refusal(403, "API rate limit exceeded", limit)
            try:
                self.require(request.headers["User-Agent"].startswith("headrace"), "no User-Agent of its own")
                self.require(request.headers.get("X-GitHub-Api-Version") == "2022-11-28", "no version")
                if needs:
                    self._require_grant(bearer, _named(request), needs, request.method != "GET")
                answer = await handle(request)
            except RefusedError as error:
                return _refusal(422, f"Validation Failed: {error}")
            return answer if isinstance(answer, web.Response) else web.json_response(answer)

        return guarded

    def _is_the_app(self, bearer):
        try:
            claims = jwt.decode(bearer, private_key()[1], ["RS256"], issuer=APP, options={"require": ["iat", "exp"]})
        except jwt.InvalidTokenError:
            return False
        return claims["exp"] <= time.time() + 600

    def _require_grant(self, token, repository, name, writes):
        asked = self.tokens[token]
        self.require(asked["repositories"] == [repository.partition("/")[2]], "a token for another repository")
        self.require(asked["permissions"].get(name) in ("write", "write" if writes else "read"), f"no right to {name}")

    def _paged(self, request, items):
        size, page = min(int(request.query.get("per_page", 30)), self.page), int(request.query.get("page", 1))
        link = {"Link": f'<{request.url.update_query(page=page + 1)}>; rel="next"'} if items[page * size :] else {}
        return web.json_response(items[(page - 1) * size : page * size], headers=link)

    def _read(self, body):
        """As a person sees it."""
        self.require(0 < len(body) <= 65_536, "the body is empty or too long")
        pieces = _CODE.split(re.sub(r"\A<!-- .* -->\n\n", "", body))
        pieces[::2] = (html.unescape(piece) for piece in pieces[::2])
        self.require(not any(_PING.search(piece) for piece in pieces[::2]), "a ping")
        return "".join(pieces).replace("\u200b", "")

    async def _stall(self, repository, step):
        while (repository, step) in self.stalled:
            self.waiting.add((repository, step))
            await asyncio.sleep(0.01)

    async def _app(self, request):
        return {"slug": SLUG, "owner": {"login": OWNER.title()}, "permissions": self.permissions, "events": EVENTS}

    async def _hook(self, request):
        return {"url": "https://bridge.example/github/events", "secret": "********", "content_type": "json"}

    async def _deliveries(self, request):
        return self._paged(request, [delivery for delivery, _ in self.deliveries])

    async def _redeliver(self, request):
        (found,) = [each for each in self.deliveries if str(each[0]["id"]) == request.match_info["id"]]
        await asyncio.to_thread(lambda: wait_for(lambda: self.bridge_url) and self._deliver(*found))
        return web.json_response({}, status=202)

    async def _installations(self, request):
        return [{"id": INSTALLATION, "account": {"login": OWNER.title()}, "permissions": self.permissions}]

    async def _installation(self, request):
        return {"id": INSTALLATION}

    async def _token(self, request):
        asked = await request.json()
        self.require(len(asked["repositories"]) == 1 and "workflows" not in asked["permissions"], "too wide a token")
        if any(self.permissions.get(name) not in (level, "write") for name, level in asked["permissions"].items()):
            return _refusal(422, "The permissions requested are not granted to this installation.")
        self.tokens[token := f"{TOKEN}{next(self.numbers)}"] = asked
        return web.json_response({"token": token}, status=201)

    async def _repository(self, request):
        return {"full_name": _named(request), "default_branch": "main"}

    async def _permission(self, request):
        return {"permission": self.access.get(request.match_info["user"], "read")}

    def _shown(self, repository, issue):
        sides = [side for side in ("head", "base") if side in issue]
        return issue | {side: issue[side] | {"sha": self.git.tip(repository, issue[side]["at"])} for side in sides}

    async def _issues(self, request):
        return self._paged(request, list(self.issues[_named(request)].values())[::-1])

    async def _issue(self, request):
        repository = _named(request)
        issue = self._shown(repository, self.issues[repository][int(request.match_info["number"])])
        if request.headers["Accept"] == "application/vnd.github.diff":
            return web.Response(
                text=self.git.run(repository, "diff", f"{issue['base']['sha']}...{issue['head']['sha']}")
            )
        return issue

    async def _pulls(self, request):
        repository, (owner, branch) = _named(request), request.query["head"].split(":")
        self.require(owner == OWNER, "`head` lacks its owner")
        pulls = [
            each for each in self.pulls(repository) if request.query.get("state", "open") in ("all", each["state"])
        ]
        return [self._shown(repository, each) for each in pulls[::-1] if each["head"]["ref"] == branch]

    def _check_pull(self, body):
        self._read(body["body"])
        self.require(not _CLOSES.search(body["body"] + body.get("title", "")), "it would close an issue")

    async def _open_pull(self, request):
        repository, body = _named(request), await request.json()
        self._check_pull(body)
        self.require(0 < len(body["title"]) <= 256, "a bad title")
        self.require(self.git.run(repository, "rev-list", f"{body['base']}..{body['head']}"), "no commits between")
        heads = [each["head"]["ref"] for each in self.pulls(repository) if each["state"] == "open"]
        self.require(body["head"] not in heads, "a pull request already exists")
        sides = self._sides(repository, body["head"], body["base"])
        thread = self.issue(repository, body["body"], BOT["login"], title=body["title"], **sides)
        await self._stall(repository, "pull")
        return self._shown(repository, self.issues[repository][int(thread.id)])

    async def _edit_pull(self, request):
        self._check_pull(body := await request.json())
        self.issues[_named(request)][int(request.match_info["number"])].update(body)
        return {}

    async def _comments(self, request):
        found = self.comments[_named(request), request.match_info["kind"], request.match_info["number"]]
        return self._paged(request, found[::-1] if request.query.get("direction") == "desc" else found)

    def _faulted(self, request):
        fault = self.next_fault(_named(request))
        if fault in PAUSES:
            return fault, _refusal(
                403, "You have exceeded a secondary rate limit.", {"Retry-After": str(PAUSES[fault])}
            )
        if fault is Fault.BROKEN:
            return fault, _refusal(500, request.headers["Authorization"])
        return fault, _refusal(403, "The issue is locked.") if fault is Fault.REFUSED else None

    async def _open_issue(self, request):
        (fault, refusal), body = self._faulted(request), await request.json()
        if refusal is not None:
            return refusal
        self.require(0 < len(body["title"]) <= 256 and not _PING.search(body["title"]), "a bad title")
        thread = self.issue(_named(request), body["body"], BOT["login"], title=body["title"])
        await self.record(Post(thread, self._read(body["body"])), fault)
        return self.issues[thread.channel][int(thread.id)]

    async def _comment(self, request):
        (fault, refusal), body = self._faulted(request), (await request.json())["body"]
        if refusal is not None:
            return refusal
        thread, text = Thread(_named(request), request.match_info["number"]), self._read(body)
        comment = {"id": next(self.numbers), "body": body, "user": BOT}
        if first := request.match_info.get("first"):
            tops = [
                each["id"] for each in self.comments[thread.channel, "pulls", thread.id] if "in_reply_to_id" not in each
            ]
            self.require(int(first) in tops, "a reply to a reply")
            thread, comment["in_reply_to_id"] = Thread(thread.channel, f"{thread.id}/{first}"), int(first)
        self._keep(thread, comment)
        await self.record(Post(thread, text, raw=comment), fault)
        return comment

    async def _react(self, request):
        self.reactions.append((_named(request), request.match_info["on"]))
        return {}

    async def _git(self, request):
        repository, path = _named(request), request.match_info["path"]
        user, _, token = b64decode(request.headers.get("Authorization", "")[6:]).decode().partition(":")
        if user != "x-access-token" or token not in self.tokens:
            return web.Response(status=401)
        pushes, body = "git-receive-pack" in request.path_qs, await request.read()
        self._require_grant(token, repository, "contents", pushes)
        if pushes and repository in self.broken:
            return web.Response(status=403, text=f"Write access is not granted to {token}.")
        if not pushes:
            await self._stall(repository, "fetch")
        response = await self.git.serve(request, repository, path, body)
        for old, new, ref in re.findall(rb"(\w{40}) (\w{40}) (refs/[^\0]+)\0", body[:1000] if pushes else b""):
            self.require(ref.startswith(b"refs/heads/headrace/"), "a push to a branch that is not the bridge's")
            self.require(
                not (old.strip(b"0") and self.git.run(repository, "rev-list", b"%b..%b" % (new, old))), "force"
            )
            await self._stall(repository, "push")
        return response
