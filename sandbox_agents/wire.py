"""What the executor and the sandbox process say to each other: MessagePack, each message behind its length."""

from typing import ClassVar, Generic, TypeVar

import msgspec

T = TypeVar("T")

CHUNK_BYTES = 1 << 16
REFUSAL_HEADER = "headrace-refusal"
"""In a reply that the proxy gives itself: why."""
_LENGTH_BYTES = 4


class Message(msgspec.Struct, frozen=True, tag=True):
    pass


class Limits(Message, frozen=True):
    idle_secs: float
    output_bytes: int
    processes: int
    memory_mib: int
    file_mib: int


class Guest(Message, frozen=True):
    """A container or a virtual machine that holds the sandbox."""

    is_machine: bool
    image: str
    """Its id, which no later pull changes."""
    command: tuple[str, ...]
    """How the command that starts it begins."""
    variables: dict[str, str]
    """Of that command."""
    kit: str
    inside: tuple[str, ...]
    """The command of its first process."""


class Proxy(Message, frozen=True):
    """The one way out of a sandbox whose network is limited to listed hosts."""

    PORT: ClassVar[int] = 61080
    """On the sandbox's loopback. The kernel gives no program a port this high by itself."""
    SOCKET: ClassVar[str] = "socket"
    CERTIFICATES: ClassVar[str] = "certificates.pem"

    folder: str
    adds_credentials: bool = False
    by_vsock: bool = False


class Mount(Message, frozen=True):
    source: str
    target: str
    writable: bool = False


class Machine(Message, frozen=True):
    """What the program that starts a virtual machine is told."""

    image: str
    command: tuple[str, ...]
    mounts: list[Mount]
    memory_mib: int
    deny_network: bool
    proxy: Proxy | None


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
    controls: tuple[str, ...] = ()
    """Paths that configure agents, which are guarded too. The last part is a name or a glob, in any letter case."""
    readable: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    """Folders that stay out of sight even below a readable one."""
    lent: tuple[str, ...] = ()
    """Folders that can be read although they lie in a hidden one."""
    guest: Guest | None = None
    proxy: Proxy | None = None
    variables: dict[str, str] = {}
    secrets: tuple[str, ...] = ()
    """Values in `variables` that are masked in whatever comes back."""

    @property
    def shares_pipes(self) -> bool:
        """Whether a named pipe in its folders leads to this host."""
        return not (self.guest and self.guest.is_machine)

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


class Script(Message, frozen=True):
    """A hook's command. The first line of the answer is an `Exit`, as JSON."""

    command: str
    stdin: bytes
    variables: dict[str, str]
    timeout_secs: float
    max_bytes: int
    """Of each output."""
    sealed: bool = False
    """Its environment leads to nothing that the run can write."""


class Exit(Message, frozen=True):
    status: int | None = None
    """Negative for a signal, and None if it had to be stopped."""
    stdout: bytes = b""
    stderr: bytes = b""


class Preview(Message, frozen=True):
    """The first line of the answer is a `Found`, as JSON."""

    action: FileAction


class Found(Message, frozen=True):
    paths: tuple[str, ...] = ()
    diff: str | None = None


class Mark(Message, frozen=True):
    """Record the workspace's files as they are, in place of the last record."""

    name: str


class Diff(Message, frozen=True):
    """The answer is empty if nothing has changed, or with `skip_small`, next to nothing."""

    since: str
    skip_small: bool


class Transplant(Message, frozen=True):
    """Copy each of these folders into the one that it maps to."""

    folders: dict[str, str]


class Close(Message, frozen=True):
    """End all the run's processes. The answer comes when they are gone."""


Action = Transplant | Command | FileAction | Script | Preview | Mark | Diff


class Request(Message, frozen=True):
    id: int
    run: str
    spec: Spec
    action: Action | Close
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


class Busy(Message, frozen=True):
    """From a guest: whether commands have processes in it."""

    busy: bool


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
FROM_GUEST: "msgspec.msgpack.Decoder[Host | Output | Ended | Busy]" = msgspec.msgpack.Decoder(
    Host | Output | Ended | Busy
)
TO_CELL: "msgspec.msgpack.Decoder[Action]" = msgspec.msgpack.Decoder(Action)
FROM_CELL: "msgspec.msgpack.Decoder[Done | Refused]" = msgspec.msgpack.Decoder(Done | Refused)
