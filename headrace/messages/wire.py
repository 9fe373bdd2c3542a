"""The public contract: what goes to `headrace.tasks` and what comes from `headrace.results`."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from headrace.errors import UsageError
from headrace.messages.base import MAX_DEPTH, Data, encode, too_deep

MAX_TEXT_BYTES = 16 << 20
MAX_METADATA_BYTES = 64 << 10
MAX_CONTEXT_BYTES = 256 << 10

ForeignId = Annotated[str, Meta(min_length=1, max_length=256)]
Digest = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
State = Literal["pending", "running", "waiting", "completed", "failed", "cancelled", "retired"]
ResultState = Literal["completed", "waiting", "failed", "cancelled"]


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


def checked_task(task: Task) -> Task:
    """Refuse what the types alone let through."""
    if bool(task.text.strip()) == bool(task.text_blob):
        raise UsageError("A task needs a `text` that is not empty, or else a `text_blob`.")
    if task.run_id and task.address:
        raise UsageError("A task has both `run_id` and `address`. Give one of them.")
    if too_deep(task.metadata) or too_deep(task.context):
        raise UsageError(f"The task has JSON that is nested more than {MAX_DEPTH} deep. Flatten it.")
    try:
        sizes = (
            ("text", len(task.text.encode()), MAX_TEXT_BYTES),
            ("metadata", len(encode(task.metadata)), MAX_METADATA_BYTES),
            ("context", len(encode(task.context)), MAX_CONTEXT_BYTES),
        )
        msgspec.json.decode(encode(msgspec.structs.replace(task, text="")), type=Task)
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
    """How a turn ended. Every field is always in the JSON."""

    result_id: str
    task_id: str
    run_id: str
    agent: str | None = None
    metadata: dict[str, Any] = {}
    state: ResultState
    reason: str
    response: str = ""
    response_blob: str | None = None
    """Set when `response` had to be cut to fit one message: the object that holds all of it."""
    output: Any = None
    error: str | None = None
    requests: tuple[dict[str, Any], ...] = ()
    usage: Usage = Usage()
    verification: dict[str, Any] | None = None
