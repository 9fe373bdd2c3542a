"""Which commands check an agent's work, and the evidence of how they ended on exactly which files."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct, structs

from headrace import ids
from headrace.messages.base import Data, encode

Lane = Literal["test", "build"]
Status = Literal["failed", "blocked", "stale", "skipped", "fresh"]
Reason = Literal[
    "passed",  # fresh
    "exit_status",  # failed
    "timed_out",
    "changed_since",  # stale
    "changed_during",
    "repeated_deterministic_failure",  # blocked
    "environment_blocked",
    "hook_blocked",
    "interrupted",
    "policy_disabled",  # skipped: the model did not run it, and no setting has it run.
    "user_skipped",
    "cancelled",
    "no_tests",
]
Part = Literal["files", "other_files", "git", "roots", "command", "environment", "toolchain"]

STATUSES: tuple[Status, ...] = get_args(Status)
"""From the worst to the best."""
PARTS: tuple[Part, ...] = get_args(Part)
MAX_PATHS = 100
"""In any one list of evidence."""

_PART_NAMES: dict[Part, str] = {
    "files": "files",
    "other_files": "files",
    "git": "Git's HEAD or index",
    "roots": "the workspace's place",
    "command": "the settings",
    "environment": "the environment",
    "toolchain": "the toolchain",
}
_REASON_TEXTS: dict[Reason, str] = {
    "passed": "passed on binding {binding}",
    "exit_status": "ended with exit status {code}",
    "timed_out": "ran out of time",
    "changed_since": "ran before a change to {changed}",
    "changed_during": "ran during a change to {changed}",
    "repeated_deterministic_failure": "failed twice in the same way, and nothing has changed",
    "environment_blocked": "could not be checked",
    "hook_blocked": "was kept from running by a hook",
    "interrupted": "was interrupted",
    "policy_disabled": "was not run",
    "user_skipped": "was not approved",
    "cancelled": "was not confirmed before the turn was cancelled",
    "no_tests": "passed no test: there are none, or all were skipped",
}

_Line = Annotated[str, Meta(pattern=r"\A(?=\s*\S)[^\x00]*\Z", max_length=4096)]
_Commands = Annotated[tuple[_Line, ...], Meta(max_length=16)]


class Lanes(Data, frozen=True):
    test: tuple[str, ...] = ()
    build: tuple[str, ...] = ()

    @property
    def commands(self) -> dict[str, Lane]:
        """One that is in both lanes is a test."""
        lanes: dict[str, Lane] = dict.fromkeys(self.test, "test")
        return lanes | {command: "build" for command in self.build if command not in lanes}


class VerificationPolicy(Data, frozen=True, forbid_unknown_fields=True):
    """`[verification]`"""

    test: _Commands | None = None
    """The commands that run the tests. Unset, they are detected from the project's manifests; `[]` means none."""
    build: _Commands | None = None
    """The commands that build the project, likewise."""
    after_edit: Literal["off", "ask", "on"] = "off"
    """Whether the tests are run once at the end of a turn that changed files."""
    require: bool = False
    """A turn completes only with every check fresh. Failures go back to the model."""
    ignore: Annotated[tuple[_Line, ...], Meta(max_length=64)] = ()
    """Globs for paths that are no input of any check, such as files that a check generates."""
    timeout_secs: Annotated[float, Meta(gt=0, le=30 * 24 * 3600)] = 600
    """For a check, unless the model names a time."""

    @property
    def configured(self) -> Lanes:
        return Lanes(self.test or (), self.build or ())


# What a Result carries. Every field is always in the JSON.


class Binding(Struct, frozen=True):
    """All that a check's outcome is taken to depend on, as one hash for each part."""

    files: str
    """Tracked files, and untracked source and configuration. It is the same on any host."""
    other_files: str
    """The other files that are not ignored."""
    git: str
    """HEAD and the index. Empty without a repository."""
    roots: str
    command: str
    environment: str
    toolchain: str

    @property
    def id(self) -> str:
        return ids.digest(encode(self))[:16]

    def differences(self, other: "Binding") -> tuple[Part, ...]:
        pairs = zip(PARTS, structs.astuple(self), structs.astuple(other), strict=True)
        return tuple(part for part, ours, theirs in pairs if ours != theirs)


class Check(Struct, frozen=True, kw_only=True):
    """One command of a lane, by its last execution and those with the same binding."""

    lane: Lane
    command: str
    status: Status
    reason: Reason
    agent: str | None = None
    """In a workflow: the child that it belongs to."""
    exit_code: int | None = None
    call: str | None = None
    attempts: int = 0
    first_at: float | None = None
    """In Unix seconds, like `last_at`."""
    last_at: float | None = None
    signatures: tuple[str, ...] = ()
    """One for each attempt that failed. A fresh check that has any is flaky."""
    binding_id: str | None = None
    binding: Binding | None = None
    changed: tuple[Part, ...] = ()
    """Why it is stale."""
    paths: tuple[str, ...] = ()
    """The files behind `changed`, where they are known."""
    detail: str | None = None
    """Why it is blocked."""

    def described(self) -> str:
        what = ", ".join(self.paths[:5]) + ", ..." * (len(self.paths) > 5)
        parts = [_PART_NAMES[part] for part in self.changed if not (what and part.endswith("files"))]
        changed = ", ".join(dict.fromkeys(filter(None, (what, *parts))))
        why = _REASON_TEXTS[self.reason].format(code=self.exit_code, changed=changed, binding=self.binding_id)
        name = f"{self.agent}: " if self.agent else ""
        return f"{name}`{self.command}` {why}" + (f" ({self.detail.rstrip('.')})" if self.detail else "")


class Verification(Struct, frozen=True, kw_only=True):
    """Whether the checks passed on the files that a turn delivers."""

    status: Status
    checks: tuple[Check, ...] = ()
    tests_changed: tuple[str, ...] = ()
    """The tests, their configuration and their programs, as far as they changed during the turn."""
    edited: bool = True
    """False if the turn left the files as it found them."""
    files: str | None = None
    """The identity of the delivered files."""
    manifest: str | None = None
    """The object that lists them, in the executor pool's bucket."""

    @property
    def is_qualified(self) -> bool:
        """A pass that the agent may have brought about by changing what judges it."""
        return self.status == "fresh" and bool(self.tests_changed)

    def described(self) -> str:
        """The status, for wherever it is shown by itself."""
        return self.status + ", but the tests or their setup were changed" * self.is_qualified


# What the journal holds of it.


class Execution(Data, frozen=True, kw_only=True):
    """An executor's account of one call that was a check."""

    call: str
    command: str
    """As its lane has it."""
    spelled: str
    """As it was run."""
    end: Literal["exited", "timed_out", "running", "repeated", "unbound", "lost"]
    """`repeated` was not started. Of `unbound`, no binding could be captured."""
    exit_code: int | None = None
    signature: str | None = None
    """Of a failure: a hash of its output, without what differs from run to run."""
    started_at: float = 0
    ended_at: float = 0
    before: Binding | None = None
    after: Binding | None = None
    disturbed: tuple[str, ...] = ()
    """Inputs that were written while it ran."""
    outputs: tuple[str, ...] = ()
    """Files that it made."""
    no_tests: bool = False
    """It exited with 0, and its output shows that no test passed."""
    detail: str | None = None
    """What kept it from running or from being bound."""


class Opening(Data, frozen=True):
    """The workspace as a turn found it."""

    lanes: Lanes = Lanes()
    manifest: str | None = None
    """None for a workspace with no files, and with `error`."""
    guarded: dict[str, str] = {}
    """A hash of each thing outside the files that could make a check pass: its programs, and Git's excludes."""
    error: str | None = None


class Checking(Data, frozen=True):
    """What an executor needs to recognise and bind checks. It keeps nothing between calls that it cannot lose."""

    policy: VerificationPolicy = VerificationPolicy()
    lanes: Lanes = Lanes()
    repeated: tuple[str, ...] = ()
    """The ids of the bindings on which a check has failed twice in the same way."""
    outputs: tuple[str, ...] = ()
    """The files that the turn's checks have made."""


class Bound(Data, frozen=True):
    """A command as it was last run."""

    command: str
    spelled: str
    binding: Binding


class Awaited(Data, frozen=True):
    """The arguments of `DELIVER`."""

    opening: Opening
    running: tuple[Execution, ...] = ()
    bound: tuple[Bound, ...] = ()


class Delivery(Data, frozen=True):
    """The workspace as a turn leaves it."""

    ended: tuple[Execution, ...] = ()
    """The checks that were running in the background."""
    bindings: dict[str, Binding] = {}
    """For each command as it was last run, like `paths`."""
    paths: dict[str, tuple[str, ...]] = {}
    edited: bool = False
    tests_changed: tuple[str, ...] = ()
    files: str | None = None
    manifest: str | None = None
    error: str | None = None


OPEN = "verification.open"
"""An errand whose answer is an `Opening`, as JSON."""
DELIVER = "verification.deliver"
"""An errand whose answer is a `Delivery`, as JSON."""
