"""What the executor and the sandbox process say to each other: MessagePack, each message behind its length."""

from typing import Generic, TypeVar

import msgspec

T = TypeVar("T")

CHUNK_BYTES = 1 << 16
_LENGTH_BYTES = 4


class Message(msgspec.Struct, frozen=True, tag=True):
    pass


class Limits(Message, frozen=True):
    idle_secs: float
    output_bytes: int
    processes: int
    memory_mib: int
    file_mib: int


class Spec(Message, frozen=True, kw_only=True):
    """One run's sandbox. All paths are absolute and free of links."""

    workspace: str
    private: str
    """The folder that holds `home`, `tmp` and `shm`."""
    limits: Limits
    confined: bool = True
    deny_network: bool = True
    in_place: bool = False
    guarded: bool = False
    """Hide the workspace's `.env` files, and keep Git's hooks and configuration as they are."""
    frozen: tuple[str, ...] = ()
    """Further folders in the workspace that the guard keeps as they are."""
    reserved: tuple[str, ...] = ()
    """Names at the top of the workspace that the guard keeps, in any letter case and as any kind of module."""
    readable: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    """Folders that stay out of sight even below a readable one."""
    lent: tuple[str, ...] = ()
    """Folders that can be read although they lie in a hidden one."""

    @property
    def home(self) -> str:
        return f"{self.private}/home"

    @property
    def tmp(self) -> str:
        return f"{self.private}/tmp"

    @property
    def shm(self) -> str:
        return f"{self.private}/shm"


class Command(Message, frozen=True):
    command: str


class Read(Message, frozen=True):
    path: str
    first_line: int = 1
    max_lines: int | None = None


class Write(Message, frozen=True):
    path: str
    content: str


class Edit(Message, frozen=True):
    path: str
    old: str
    new: str


class List(Message, frozen=True):
    path: str


FileAction = Read | Write | Edit | List
Action = Command | FileAction


class Request(Message, frozen=True):
    id: int
    run: str
    spec: Spec
    action: Action
    timeout_secs: float


class Cancel(Message, frozen=True):
    id: int


class Host(Message, frozen=True):
    """What this kernel offers, found by trying. It is the sandbox process's first message."""

    landlock_abi: int = 0
    no_namespaces: str | None = None
    """Why namespaces cannot be used."""
    no_sandbox: str | None = None
    """Why nothing can be confined at all."""


class Output(Message, frozen=True):
    id: int
    text: str


class Done(Message, frozen=True):
    """What the model reads."""

    text: str = ""
    is_error: bool = False
    exit_code: int | None = None


class Refused(Message, frozen=True):
    """The sandbox could not be set up, or this host has run out of something that it needs."""

    error: str


class Ended(Message, frozen=True):
    id: int
    answer: Done | Refused


def frame(message: Message) -> bytes:
    body = msgspec.msgpack.encode(message)
    return len(body).to_bytes(_LENGTH_BYTES) + body


class Frames(Generic[T]):
    """Finds the messages in a stream of bytes."""

    def __init__(self, decoder: "msgspec.msgpack.Decoder[T]") -> None:
        self._decoder = decoder
        self._buffer = bytearray()

    def feed(self, data: bytes | bytearray) -> list[T]:
        buffer, messages = self._buffer, []
        buffer += data
        while len(buffer) >= (end := _LENGTH_BYTES + int.from_bytes(buffer[:_LENGTH_BYTES])):
            messages.append(self._decoder.decode(buffer[_LENGTH_BYTES:end]))
            del buffer[:end]
        return messages


TO_SANDBOX: "msgspec.msgpack.Decoder[Request | Cancel]" = msgspec.msgpack.Decoder(Request | Cancel)
TO_EXECUTOR: "msgspec.msgpack.Decoder[Host | Output | Ended]" = msgspec.msgpack.Decoder(Host | Output | Ended)
TO_CELL: "msgspec.msgpack.Decoder[Action]" = msgspec.msgpack.Decoder(Action)
FROM_CELL: "msgspec.msgpack.Decoder[Done | Refused]" = msgspec.msgpack.Decoder(Done | Refused)
