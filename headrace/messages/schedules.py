"""`[[schedules]]`, and what is stored of their firings."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from headrace.messages.base import Data
from headrace.messages.behaviour import Amount, Name

MAX_SCHEDULES = 100
MAX_DISPATCHES = 64
MAX_PREPARED_BYTES = 512 << 10
MAX_DATA_BYTES = 64 << 10
PREPARE_SECS = 300

Cause = Literal["clock", "manual", "external"]
FiringState = Literal[
    "pending", "preparing", "starting", "running", "waiting", "completed", "failed", "cancelled", "skipped", "missed"
]


class Schedule(Data, frozen=True, forbid_unknown_fields=True):
    """Work that starts by the clock, or when it is triggered."""

    name: Name
    """Its history goes by this."""
    cron: Annotated[str, Meta(max_length=256)] | None = None
    """Five fields, or a word such as `@daily`. With neither this nor `at`, only a trigger fires it."""
    at: datetime | None = None
    """In place of `cron`: one time."""
    timezone: Annotated[str, Meta(max_length=64)] = "UTC"
    """An IANA zone, for `cron` and for an `at` without an offset."""
    prompt: Annotated[str, Meta(max_length=100_000)] | None = None
    """The text of each firing's task."""
    prepare: str | None = None
    """In place of `prompt`, and only in `agent.py`: a function that returns the tasks."""
    destination: str | None = None
    """Where a bridge posts results, requests and notices, such as `slack:C123`."""
    overlap: Literal["skip", "allow"] = "skip"
    """What becomes of a firing while an earlier one is unfinished."""
    catch_up: Literal["latest", "skip"] = "latest"
    """Whether the latest of the times that passed with no scheduler up still fires."""
    late_secs: Annotated[float, Meta(ge=30, le=1e9)] = 3600
    """How late a firing may start."""
    expire_secs: Amount | None = None
    """How long a question or an approval waits. Unset, as long as `[approval]` says, or else 12 hours."""
    paused: bool = False
    """The clock does not fire it. A trigger still does."""
    trigger_token_env: Annotated[str, Meta(pattern=r"\A[A-Za-z_][A-Za-z0-9_]{0,127}\Z")] | None = None
    """The variable that holds the token with which an outside system may trigger it over HTTP."""


class Dispatch(Data, frozen=True, forbid_unknown_fields=True):
    """From a schedule's `prepare`: one task."""

    text: str
    destination: str | None = None
    """In place of the schedule's."""
    context: Any = None
    """Shown to the model, in place of the schedule's name, the due time and the trigger's data."""
    metadata: dict[str, Any] = {}


class Firing(Struct, frozen=True, kw_only=True):
    """One time at which a schedule was due or triggered, and what came of it."""

    id: str
    cause: Cause
    due: float
    """In Unix seconds."""
    state: FiringState
    revision: str
    detail: str | None = None
    """Why it was skipped or missed, or what went wrong."""
    principal: str | None = None
    """Who triggered it."""
    task_ids: tuple[str, ...] = ()
    run_ids: tuple[str, ...] = ()
    ended_at: float | None = None


class Open(Data, frozen=True):
    """A firing for which a scheduler still has something to do."""

    firing: Firing
    decided_at: float
    queued: int = 0
    """The sequence of its last task in the tasks stream."""
    notice: str | None = None
    """The key under which its destination is to be told. A run's own result needs none."""
    salt: str = ""
    """Random, and part of its tasks' ids, so that no submitter can use one up beforehand."""


class Ledger(Data, frozen=True):
    """One schedule's state. Each change is appended on the one before, and the changes are its history."""

    v: int
    through: float = 0
    """The last due time that is dealt with."""
    triggered: int = 0
    """The sequence of the last trigger that is."""
    open: tuple[Open, ...] = ()
    closed: tuple[Firing, ...] = ()
    """Those that this change is the last word on."""


class Trigger(Data, frozen=True):
    v: int
    cause: Cause
    principal: str | None = None
    data: Any = None


class Prepare(Data, frozen=True):
    """An order to a host."""

    v: int
    agent: str
    schedule: Schedule
    firing: Firing
    data: Any = None


class Prepared(Data, frozen=True):
    """Its one outcome."""

    v: int
    dispatches: tuple[Dispatch, ...] = ()
    error: str | None = None
