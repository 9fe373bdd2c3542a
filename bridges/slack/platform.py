"""What the engine sends to Slack."""

from contextlib import suppress
from time import monotonic

from msgspec import Struct

from headrace.bridges.chat import Attachment, Button, Event, Outgoing, PermanentError, Platform, utf8_bytes
from headrace.bridges.slack import markup
from headrace.bridges.slack.api import Api, Outcome
from headrace.bridges.slack.events import is_direct
from headrace.client.tasks import MAX_FILE_BYTES
from headrace.messages.bridges import Slack

_MEMBERS_SECS = 60
_CLOCK_SKEW_SECS = 60
_STYLES = {"approve": {"style": "primary"}, "deny": {"style": "danger"}, "plain": {}}


class _Metadata(Struct):
    event_payload: dict[str, object] = {}


class _Posted(Struct):
    ts: str
    metadata: _Metadata | None = None


class _History(Struct):
    messages: list[_Posted]


class _Members(Struct):
    users: frozenset[str]


class SlackPlatform(Platform):
    name = "slack"
    limit = 3000
    """What a block holds. A message needs blocks once it has buttons."""
    pace_secs = 1
    max_buttons = 25
    max_file_bytes = MAX_FILE_BYTES
    command_prefix = "!"
    """Slack keeps a message that starts with a slash for itself."""

    def __init__(self, api: Api, settings: Slack, secrets: tuple[str, ...]) -> None:
        self.secrets = secrets
        self._api = api
        self._groups = settings.groups
        self._members: dict[str, tuple[float, frozenset[str]]] = {}

    def measure(self, text: str) -> int:
        return utf8_bytes(markup.to_slack(text))

    async def send(self, message: Outgoing) -> str | None:
        channel, thread = message.place
        if message.file:
            await self._api.upload(message.file.name, message.file.data or b"", channel, thread)
            return None
        posted = await self._earlier(message) if message.in_doubt else None
        text = markup.to_slack(message.text)
        posted = posted or await self._api.call(
            "chat.postMessage",
            _Posted,
            channel=channel,
            thread_ts=thread,
            text=text,
            blocks=_blocks(text, message.buttons) if message.buttons else None,
            metadata={"event_type": "headrace_part", "event_payload": {"key": message.key}},
            parse="none",
            # A preview would have Slack fetch whatever address the model wrote.
            unfurl_links=False,
            unfurl_media=False,
        )
        return None if thread or is_direct(channel) else posted.ts

    async def permits(self, event: Event) -> bool:
        for group in self._groups:
            until, members = self._members.get(group, (0, frozenset()))
            if until <= monotonic():
                members = (await self._api.call("usergroups.users.list", _Members, usergroup=group)).users
                self._members[group] = monotonic() + _MEMBERS_SECS, members
            if event.user in members:
                return True
        return False

    async def fetch(self, attachment: Attachment) -> bytes:
        return await self._api.download(attachment.source)

    async def progress(self, event: Event, working: bool) -> None:
        method = "reactions.add" if working else "reactions.remove"
        await self._api.call(method, Outcome, channel=event.place.channel, timestamp=event.extra["ts"], name="eyes")

    async def settle(self, event: Event, outcome: str) -> None:
        where = {"channel": event.place.channel, "ts": event.extra["ts"]}
        await self._api.call("chat.update", Outcome, **where, text=event.extra["text"], blocks=[], parse="none")

    async def _earlier(self, message: Outgoing) -> _Posted | None:
        """Slack has no idempotent send, so look for the message. If that is not possible, it may come twice."""
        channel, thread = message.place
        with suppress(PermanentError):
            history = await self._api.call(
                "conversations.replies" if thread else "conversations.history",
                _History,
                channel=channel,
                ts=thread,
                oldest=f"{message.since - _CLOCK_SKEW_SECS:.6f}",
                include_all_metadata=True,
                limit=999,
            )
            for posted in history.messages:
                if posted.metadata and posted.metadata.event_payload.get("key") == message.key:
                    return posted
        return None


def _blocks(text: str, buttons: tuple[Button, ...]) -> list[object]:
    elements = [
        {"type": "button", "action_id": value, "value": value, "text": {"type": "plain_text", "text": label}}
        | _STYLES[style]
        for label, value, style in buttons
    ]
    # Without `verbatim`, a block turns a plain @here into a ping.
    section = {"type": "section", "text": {"type": "mrkdwn", "text": text, "verbatim": True}}
    return [section, {"type": "actions", "elements": elements}]
