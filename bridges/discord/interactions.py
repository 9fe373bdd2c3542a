"""An interaction as the engine's event. Its token is never read, so it is never stored and cannot expire on us."""

from enum import IntEnum, IntFlag

from msgspec import Struct

from headrace.bridges.chat import Attachment, Event, Place
from headrace.bridges.chat.wording import ASK
from headrace.bridges.discord.commands import OPTIONS

_THREADS = (10, 11, 12)


class Kind(IntEnum):
    PING = 1
    COMMAND = 2
    BUTTON = 3
    FORM = 5


class Permission(IntFlag):
    ADMINISTRATOR = 1 << 3
    VIEW_CHANNEL = 1 << 10
    SEND_MESSAGES = 1 << 11
    ATTACH_FILES = 1 << 15
    READ_MESSAGE_HISTORY = 1 << 16
    CREATE_PUBLIC_THREADS = 1 << 35
    SEND_MESSAGES_IN_THREADS = 1 << 38


class Named(Struct):
    id: str


class _Member(Struct):
    user: Named
    roles: tuple[str, ...] = ()


class _Channel(Struct, frozen=True):
    type: int = 0
    parent_id: str | None = None


class _Message(Struct):
    id: str
    thread: Named | None = None


class _Option(Struct):
    name: str
    value: str = ""


class _File(Struct):
    filename: str
    url: str
    size: int = 0
    content_type: str | None = None


class _Resolved(Struct, frozen=True):
    attachments: dict[str, _File] = {}


class _Input(Struct):
    value: str = ""


class _Label(Struct):
    component: _Input


class _Data(Struct, frozen=True):
    name: str = ""
    options: tuple[_Option, ...] = ()
    resolved: _Resolved = _Resolved()
    custom_id: str = ""
    components: tuple[_Label, ...] = ()


class Interaction(Struct):
    type: Kind
    id: str = ""
    data: _Data = _Data()
    channel_id: str | None = None
    channel: _Channel = _Channel()
    member: _Member | None = None
    user: Named | None = None
    message: _Message | None = None
    app_permissions: str = ""

    def event(self) -> Event | None:
        user = self.member.user if self.member else self.user
        if not (user and self.channel_id and self.id):
            return None
        place = Place(self.channel_id)
        if self.channel.type in _THREADS and self.channel.parent_id:
            place = Place(self.channel.parent_id, self.channel_id)
        elif self.message and self.message.thread:  # The message that opens a thread lies outside it.
            place = Place(self.channel_id, self.message.thread.id)
        extra = {"roles": " ".join(self.member.roles if self.member else ())}
        if self.type is not Kind.COMMAND:
            text = "".join(label.component.value for label in self.data.components)
            extra["message"] = f"channels/{self.channel_id}/messages/{self.message.id}" if self.message else ""
            return Event(self.id, place, user.id, text, pressed=self.data.custom_id, extra=extra)
        files = self.data.resolved.attachments
        attachments = tuple(Attachment(f.filename, f.url, f.content_type, f.size) for f in files.values())
        given = {option.name: option.value for option in self.data.options if option.value not in files}
        # Options come in the order in which they were typed.
        words = [given[name] for option in OPTIONS.get(self.data.name, ()) if (name := str(option["name"])) in given]
        text = " ".join(words if self.data.name == ASK else [f"/{self.data.name}", *words])
        return Event(self.id, place, user.id, text, attachments=attachments, extra=extra)

    def lacks(self, place: Place) -> list[str]:
        """The permissions that the bot needs to answer. Its commands are offered even where it cannot."""
        if not (self.member and self.app_permissions.isdecimal()):
            return []
        granted = int(self.app_permissions)
        needed = (
            Permission.VIEW_CHANNEL,
            Permission.SEND_MESSAGES_IN_THREADS if place.thread else Permission.SEND_MESSAGES,
        )
        missing = [each for each in needed if not granted & (each | Permission.ADMINISTRATOR)]
        return [str(each.name).replace("_", " ").title() for each in missing]
