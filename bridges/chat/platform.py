"""What a bridge tells the engine about its platform, and what passes between the two."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal, NamedTuple

from headrace.bridges.chat.failures import PermanentError
from headrace.client.tasks import TaskFields
from headrace.messages.base import Data
from headrace.messages.wire import File, Result


class Place(NamedTuple):
    """One conversation. With no thread, the channel itself is the conversation."""

    channel: str
    thread: str | None = None

    def __str__(self) -> str:
        return f"{self.channel}/{self.thread}" if self.thread else self.channel


class Attachment(Data, frozen=True):
    name: str
    source: str
    """What `Platform.fetch` needs to get it."""
    media_type: str | None = None
    size_bytes: int = 0


class Event(Data, frozen=True):
    """A person's message, or their press of a button. It is stored, so it must hold no secret."""

    key: str
    """The same in every copy of this event, and in no other event."""
    place: Place
    user: str
    text: str = ""
    """Without the mention of the bot."""
    addressed: bool = True
    """False for a message that does not call on the bot. It then counts only where a conversation is going on."""
    attachments: tuple[Attachment, ...] = ()
    pressed: str | None = None
    """The `value` of a `Button`. Or `Outgoing.question`, with the answer as the text."""
    album: str | None = None
    """Shared by messages that were sent as one. Only the first needs to be `addressed`."""
    routes: tuple[str, ...] = ()
    """Names beside the channel's that `routes` in the settings may match, such as `label:bug`."""
    extra: dict[str, str] = {}
    """For the platform's own methods."""


class Button(NamedTuple):
    label: str
    """Up to 75 characters."""
    value: str
    """Up to 32 ASCII characters."""
    style: Literal["plain", "approve", "deny"] = "plain"


@dataclass(frozen=True, slots=True)
class Outgoing:
    """One message: a text that fits the platform's limit, or a file."""

    place: Place
    key: str
    """24 hex digits, the same at every try: for a nonce or a hidden marker."""
    number: int
    """Which part of its reply it is, from 0."""
    since: float
    """In Unix seconds. No try was made before this."""
    in_doubt: bool
    """Whether an earlier try may have arrived."""
    text: str = ""
    """Markdown from a model. It must ping nobody."""
    buttons: tuple[Button, ...] = ()
    file: File | None = None
    """Always with its `data`."""
    question: str | None = None
    """Set if it asks one: what a form for the answer gives back as `Event.pressed`."""
    opens: bool = False
    """Whether it brings a run from elsewhere to the top of a channel, and so is best given a thread."""


class Platform(ABC):
    """Only `name`, `limit` and `send` are needed. Any method may be called again after a crash, and may raise
    `RateLimitedError`, `TemporaryError` or `PermanentError`. Each has two minutes.
    """

    name: str
    """What destinations and principals start with."""
    limit: int
    """The most that one message may `measure`."""
    pace_secs: float = 0
    """The pause between two messages in a channel."""
    max_buttons: int = 0
    """With none, people decide by replying with a command."""
    max_file_bytes: int = 0
    """With none, the platform is sent no files."""
    progress_secs: float | None = None
    """How often `progress` must be repeated to stay visible."""
    command_prefix: str = "/"
    """What help texts put before a command. Both `/` and `!` are understood."""
    how_to_talk: str = "Write what you want done, and reply to go on or to change course."
    """The first line of the help."""
    channels_move: bool = False
    """Whether the bridge calls `Inbox.moved`."""
    secrets: tuple[str, ...] = ()
    """These are masked in every error that is logged or stored."""

    @abstractmethod
    async def send(self, message: Outgoing) -> str | None:
        """Post it. If that opened a thread in which people will reply, return the thread."""

    def measure(self, text: str) -> int:
        """The size of this Markdown as `send` would post it, in the unit of `limit`. It runs in a thread."""
        return len(text)

    def place(self, text: str) -> Place:
        """The reverse of `str(place)`."""
        channel, _, thread = text.partition("/")
        return Place(channel, thread or None)

    async def permits(self, event: Event) -> bool:
        """Whether the platform vouches for a user who is not in `allow`."""
        return False

    def access_advice(self, event: Event) -> str:
        return (
            "You are not allowed to use this agent. Ask whoever runs it to add "
            f'`"{event.user}"` to `allow` under `[bridges.{self.name}]`.'
        )

    async def fetch(self, attachment: Attachment) -> bytes:
        raise PermanentError("This bridge takes no files.")

    async def prepare(self, event: Event, task: TaskFields, run_id: str | None) -> TaskFields:
        """Add to the task that a message becomes. `run_id` is the conversation's run, if it has one yet."""
        return task

    async def conclude(self, place: Place, result: Result) -> str:
        """Act on a turn that has ended, before its reply is posted. The text returned is added to that reply."""
        return ""

    async def progress(self, event: Event, working: bool) -> None:
        """Show that the agent works on this event, or no longer does. A failure is not tried again."""
        return

    async def settle(self, event: Event, outcome: str) -> None:
        """Take the buttons off the message in which this event pressed one. A failure is not tried again."""
        return
