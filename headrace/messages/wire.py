"""The public contract: what goes to `headrace.tasks` and what comes from `headrace.results`."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from headrace.errors import UsageError
from headrace.messages.base import MAX_DEPTH, Data, encode, too_deep
from headrace.messages.behaviour import Amount, Generation, OnBusy
from headrace.messages.posts import Destination
from headrace.messages.start import Start, check_start
from headrace.messages.verification import Verification

MAX_TEXT_BYTES = 16 << 20
MAX_METADATA_BYTES = 64 << 10
MAX_CONTEXT_BYTES = 256 << 10
MAX_OPTIONS_BYTES = 128 << 10
MAX_FILES = 64
MAX_ANSWER_CHARS = 100_000

ForeignId = Annotated[str, Meta(min_length=1, max_length=256)]
Digest = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
State = Literal["pending", "running", "waiting", "completed", "failed", "cancelled", "retired"]
Command = Literal["clear", "compact", "retry", "fork", "test", "build", "verify"]
CHECK_COMMANDS = ("test", "build", "verify")
"""These run a lane, or both, with no model. They may open a run."""
ResultState = Literal["completed", "waiting", "failed", "cancelled"]


class File(Data, frozen=True, forbid_unknown_fields=True):
    """An image or a document attached to a message."""

    name: ForeignId
    media_type: Annotated[str, Meta(pattern=r"\A[\w.+-]{1,64}/[\w.+-]{1,128}\Z")] | None = None
    data: bytes | None = None
    """In base64 on the wire."""
    blob: Digest | None = None
    """In place of `data`: the object that holds it."""

    def __post_init__(self) -> None:
        if (self.data is None) == (self.blob is None):
            raise ValueError("A file needs exactly one of `data` and `blob`")


class TaskOptions(Generation, frozen=True):
    on_busy: OnBusy | None = None
    expire_secs: Amount | None = None
    """How long its questions and approvals wait, where the agent would let them wait longer."""
    runtime_context: Any = None
    """For tools and callbacks. The model never sees it."""


class Task(Data, frozen=True, forbid_unknown_fields=True):
    """A message for an agent. It opens a run, or adds a turn to the one at `run_id` or `address`."""

    task_id: ForeignId
    text: str = ""
    agent: ForeignId | None = None
    run_id: ForeignId | None = None
    address: ForeignId | None = None
    metadata: dict[str, Any] | None = None
    """Returned in the Result. The model never sees it."""
    context: Any = None
    """Shown to the model during this turn only."""
    text_blob: Digest | None = None
    """In place of `text`: the object that holds a text too large for one message."""
    principal: ForeignId | None = None
    """Who sends it."""
    files: Annotated[tuple[File, ...], Meta(max_length=MAX_FILES)] = ()
    output_schema: dict[str, Any] | None = None
    options: TaskOptions | None = None
    command: Command | None = None
    """In place of `text`: something to do with the run's conversation, or its checks."""
    reply_to: ForeignId | None = None
    """Where a bridge is to deliver its results, such as `slack:C123`."""
    step: Annotated[int, Meta(ge=0)] | None = None
    """With the command `fork`: the step after which the new run branches off. By default, the latest."""
    start: Start | None = None
    """What the workspace starts with, if this task opens a run."""


class Answer(Data, frozen=True, forbid_unknown_fields=True):
    """A person's answer to a request. An approval needs `approved`, and a question `text`."""

    run_id: ForeignId
    request_id: ForeignId
    text: Annotated[str, Meta(max_length=MAX_ANSWER_CHARS)] | None = None
    approved: bool | None = None
    principal: ForeignId | None = None


class Request(Struct, frozen=True):
    """What a waiting run needs from a person."""

    request_id: str
    kind: Literal["question", "approval"]
    prompt: str
    options: tuple[str, ...] = ()
    """Suggested answers."""
    tool: str | None = None
    """With `arguments`: the very call that an approval lets run."""
    arguments: dict[str, Any] | None = None
    approvers: tuple[str, ...] = ()
    """If any are listed, only they can decide."""
    barred: tuple[str, ...] = ()
    """Who cannot approve, having asked for the work."""
    expires_at: float | None = None
    """In Unix seconds."""


def checked_task(task: Task) -> Task:
    """Refuse what the types alone let through."""
    if sum(map(bool, (task.text.strip(), task.text_blob, task.command))) != 1:
        raise UsageError("A task needs a `text` that is not empty, or else a `text_blob` or a `command`.")
    if task.command and task.command not in CHECK_COMMANDS and not (task.run_id or task.address):
        raise UsageError(f"The command `{task.command}` needs a `run_id` or an `address`.")
    if (task.command == "fork" and not task.run_id) or (task.command != "fork" and task.step is not None):
        raise UsageError("The command `fork` needs a `run_id`, and only that command takes a `step`.")
    if task.run_id and task.address:
        raise UsageError("A task has both `run_id` and `address`. Give one of them.")
    if task.start is not None:
        if task.run_id:
            raise UsageError("Only a new run takes starting files. Leave them out, or leave out the run.")
        check_start(task.start)
    if task.reply_to is not None:
        Destination.parse(task.reply_to)
    options = task.options or TaskOptions()
    if any(map(too_deep, (task.metadata, task.context, task.output_schema, *msgspec.structs.astuple(options)))):
        raise UsageError(f"The task has JSON that is nested more than {MAX_DEPTH} deep. Flatten it.")
    try:
        sizes = (
            ("text", len(task.text.encode()), MAX_TEXT_BYTES),
            ("metadata", len(encode(task.metadata)), MAX_METADATA_BYTES),
            ("context", len(encode(task.context)), MAX_CONTEXT_BYTES),
            ("options", len(encode(task.options)), MAX_OPTIONS_BYTES),
            ("output_schema", len(encode(task.output_schema)), MAX_OPTIONS_BYTES),
        )
        start = task.start and msgspec.structs.replace(task.start, archive=None)
        msgspec.json.decode(encode(msgspec.structs.replace(task, text="", start=start)), type=Task)
    except (UnicodeError, TypeError, msgspec.MsgspecError, RecursionError) as error:
        raise UsageError(f"The task is not valid: {error}.") from None
    for name, size, limit in sizes:
        if size > limit:
            raise UsageError(f"The task's `{name}` has {size:,} bytes, and the limit is {limit:,}. Shorten it.")
    return task


class Usage(Struct, frozen=True):
    input_tokens: int = 0
    """Cached ones included."""
    output_tokens: int = 0
    cached_tokens: int = 0
    cost_usd: float | None = 0.0
    """None when a price or a count is unknown."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            None if self.cost_usd is None or other.cost_usd is None else self.cost_usd + other.cost_usd,
        )


class Result(Struct, frozen=True, kw_only=True):
    """How a turn ended, or what it waits for. Every field is always in the JSON."""

    result_id: str
    task_id: str
    run_id: str
    agent: str | None = None
    metadata: dict[str, Any] = {}
    state: ResultState
    reason: str
    response: str = ""
    output: Any = None
    error: str | None = None
    requests: tuple[Request, ...] = ()
    usage: Usage = Usage()
    verification: Verification | None = None
    unsaved: str | None = None
    """Why the run's latest changes to its files are only on its executor, if they are."""
    reply_to: str | None = None
    blob: str | None = None
    """Set when this copy had to be cut to fit one message: the object that holds the whole result."""
