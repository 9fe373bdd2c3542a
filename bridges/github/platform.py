"""What the engine asks of GitHub."""

from collections import Counter
from contextlib import aclosing
from datetime import UTC, datetime
from typing import TypeVar

from msgspec import Struct

from headrace.bridges.chat import Event, Outgoing, Place, Platform, RateLimitedError, TemporaryError, utf16_units
from headrace.bridges.chat.failures import described
from headrace.bridges.chat.records import Records
from headrace.bridges.chat.scene import matches
from headrace.bridges.github import context, markup, places
from headrace.bridges.github.api import Api, RefusedError
from headrace.bridges.github.delivery import deliver
from headrace.bridges.github.objects import Comment, Issue, Pull, is_by
from headrace.bridges.github.origins import is_from_fork, starting_files
from headrace.bridges.github.places import Spot
from headrace.client import Client
from headrace.client.tasks import TaskFields
from headrace.errors import NewerFormatError, UnavailableError
from headrace.messages.bridges import GitHub
from headrace.messages.wire import Result

T = TypeVar("T", Comment, Issue)

PACE_SECS = 1

_CLOCK_SKEW_SECS = 300
_TITLE_CHARS = 80
_DELIVERY_TRIES = 8
"""About a minute. The answer waits for them."""
_CHECKOUT = (
    "If your workspace has the repository, it is as it was when this conversation began, with your own changes. "
    "You cannot fetch or push."
)
_DELIVERED = (
    " When your turn completes, the files that you changed are offered as a pull request, except what Git ignores "
    "and .github/workflows. So do not commit, and leave no scratch files."
)


class _Access(Struct):
    permission: str
    """`maintain` comes as `write`, and `triage` as `read`."""


class GitHubPlatform(Platform):
    name = "github"
    limit = 65_000
    """The rest of 65,536 is for the marker."""
    pace_secs = PACE_SECS
    how_to_talk = "Mention the app, and write what you want done. A command or an answer needs no mention."

    def __init__(self, api: Api, settings: GitHub, client: Client) -> None:
        self.secrets = (api.credentials.webhook_secret, api.credentials.private_key)
        self._api = api
        self._settings = settings
        self._client = client
        self._records = Records(client, self.name)
        self._failed_deliveries = Counter[str]()

    def measure(self, text: str) -> int:
        return utf16_units(markup.harmless(text))

    def place(self, text: str) -> Place:
        return places.parse(text)

    async def serves(self, repository: str) -> bool:
        """Anyone can install a public app on a repository of their own, where they have write access."""
        if self._settings.repositories:
            return any(matches(pattern, [repository]) for pattern in self._settings.repositories)
        owner = (await self._api.app()).owner
        return bool(self._api.credentials.installation or (owner and matches(f"{owner.login}/*", [repository])))

    async def permits(self, event: Event) -> bool:
        """It is asked each time. What a payload says of its author is not their access."""
        try:
            response = await self._api.call(event.place.channel, "GET", f"collaborators/{event.user}/permission")
        except RefusedError as error:
            if error.status == 404:
                return False
            raise
        return response.json(_Access).permission in ("admin", "write")

    def access_advice(self, event: Event) -> str:
        return f"`{event.user}`, you are not allowed to use this agent. That takes write access to this repository."

    async def send(self, message: Outgoing) -> str | None:
        repository, marker = message.place.channel, f"<!-- headrace:{message.key} -->"
        body = {"body": f"{marker}\n\n{markup.harmless(message.text)}"}
        if message.place.thread is None:
            body["title"] = markup.plain(message.text.strip("#` \n").partition("\n")[0], _TITLE_CHARS) or "A message"
            issue = await self._earlier(message, marker, "issues", list[Issue], state="all")
            return str((issue or (await self._api.call(repository, "POST", "issues", body)).json(Issue)).number)
        spot = Spot.of(message.place)
        path = f"{'pulls' if spot.review else 'issues'}/{spot.number}/comments"
        if not await self._earlier(message, marker, path, list[Comment]):
            await self._api.call(repository, "POST", f"{path}/{spot.review}/replies" if spot.review else path, body)
        return None

    async def prepare(self, event: Event, task: TaskFields, run_id: str | None) -> TaskFields:
        spot = Spot.of(event.place)
        issue = (await self._api.call(spot.repository, "GET", f"issues/{spot.number}")).json(Issue)
        if issue.pull_request is not None:
            issue = (await self._api.call(spot.repository, "GET", f"pulls/{spot.number}")).json(Pull)
        delivers = self._settings.pull_requests and not (isinstance(issue, Pull) and is_from_fork(spot, issue))
        workspace = _CHECKOUT + _DELIVERED * delivers
        shown = await context.gather(self._api, spot, issue, event.extra.get("quoted", ""), workspace)
        task["context"] = task.get("context", {}) | {"github": shown}
        if run_id is None:
            task["start"] = await starting_files(self._api, self._records, spot, issue, task["task_id"] or "")
        return task

    async def conclude(self, place: Place, result: Result) -> str:
        """Trouble with the changes must not cost the answer."""
        if not self._settings.pull_requests:
            return ""
        try:
            said = await deliver(self._api, self._client, self._records, place.channel, result)
        except (RateLimitedError, UnavailableError, NewerFormatError):
            raise
        except Exception as error:
            self._failed_deliveries[result.result_id] += 1
            if isinstance(error, TemporaryError) and self._failed_deliveries[result.result_id] < _DELIVERY_TRIES:
                raise
            why = described(error, self.secrets)
            said = f"The changes are not delivered. {why}\n\n`headrace files {result.run_id} --diff` has them."
        del self._failed_deliveries[result.result_id]
        return said

    async def progress(self, event: Event, working: bool) -> None:
        """The reaction stays, since each write counts against the limit on comments."""
        if working and (path := event.extra.get("reactions")):
            await self._api.call(event.place.channel, "POST", path, {"content": "eyes"})

    async def _earlier(self, message: Outgoing, marker: str, path: str, kind: type[list[T]], **query: str) -> T | None:
        """GitHub has no idempotent send, so look for the marker."""
        if not message.in_doubt:
            return None
        login = (await self._api.app()).login
        query["since"] = f"{datetime.fromtimestamp(message.since - _CLOCK_SKEW_SECS, UTC):%Y-%m-%dT%H:%M:%SZ}"
        async with aclosing(self._api.pages(message.place.channel, path, kind, query)) as pages:
            async for page in pages:
                for each in page:
                    if is_by(each, login) and (each.body or "").startswith(marker):
                        return each
        return None
