"""A turn's evidence, and what it says of the files that the turn delivers.

- A check is judged by its last execution. Those with the same binding add up to one record.
- A pass is fresh only if no input was written while it ran, and its binding is that of the delivery.
- What a check itself makes, such as a report or a first lock file, leaves the other checks as they were.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec import structs

from headrace.messages.verification import (
    MAX_PATHS,
    STATUSES,
    Awaited,
    Binding,
    Bound,
    Check,
    Checking,
    Delivery,
    Execution,
    Lane,
    Lanes,
    Opening,
    Reason,
    Status,
    Verification,
    VerificationPolicy,
)

_MAX_RECORDS = 64
_MAX_SIGNATURES = 16


@dataclass(slots=True)
class Record:
    """The executions of one command on one binding."""

    last: Execution
    binding: Binding | None
    first_at: float
    attempts: int = 0
    signatures: list[str] = field(default_factory=list)
    has_passed: bool = False
    refused: bool = False
    """Another attempt was asked for, and not made."""
    acts: int = 0
    """How many `acts` the proof had at the last attempt."""
    output: str = ""

    @property
    def is_deterministic(self) -> bool:
        return not self.has_passed and len(self.signatures) > 1 and self.signatures[-1] == self.signatures[-2]


@dataclass(slots=True)
class Proof:
    policy: VerificationPolicy
    in_place: bool = False
    opening: Opening | None = None
    is_opening: bool = False
    told: bool = False
    """Whether the model knows the lanes."""
    acts: int = 0
    """The agent's calls that could change files, checks left out."""
    records: list[Record] = field(default_factory=list)
    """The latest is last."""
    outputs: dict[str, None] = field(default_factory=dict)
    unrun: dict[str, tuple[Status, Reason, str | None]] = field(default_factory=dict)
    """Why a command that the supervisor was to run was not."""
    demanded: set[str] = field(default_factory=set)
    delivery: Delivery | None = None
    """None again once anything may have changed."""
    stages: list[tuple[bool, Verification]] = field(default_factory=list)
    """Of a workflow's children: whether each shares the workspace, and its evidence."""

    @property
    def lanes(self) -> Lanes:
        return self.opening.lanes if self.opening else self.policy.configured

    @property
    def has_worked(self) -> bool:
        """Whether there are checks, and the turn has run one or may have changed their inputs."""
        return bool(self.records or (self.opening and self.lanes.commands and self.acts))

    def checking(self) -> Checking:
        repeated = tuple(each.binding.id for each in self.records if each.binding and each.is_deterministic)
        return Checking(self.policy, self.lanes, repeated, tuple(self.outputs))

    def awaited(self) -> Awaited:
        running = tuple(each.last for each in self.records if each.last.end == "running")
        latest = filter(None, map(self.latest, self.lanes.commands))
        bound = tuple(Bound(each.last.command, each.last.spelled, each.binding) for each in latest if each.binding)
        return Awaited(self.opening or Opening(), running, bound)

    def latest(self, command: str) -> Record | None:
        return next((each for each in reversed(self.records) if each.last.command == command), None)

    def add(self, execution: Execution, output: str = "") -> None:
        self.unrun.pop(execution.command, None)
        before, after = execution.before, execution.after
        self.records = [each for each in self.records if each.last.call != execution.call]  # It ran in the background.
        same = (each for each in self.records if before and each.binding == before and each.last.end != "running")
        record = None if execution.end == "running" else next(same, None)
        if record:
            self.records.remove(record)
        record = record or Record(execution, before, execution.started_at)
        if execution.end == "repeated":
            record.refused = True
        else:
            record.last, record.acts, record.output, record.refused = execution, self.acts, output, False
            record.attempts += 1
            record.has_passed |= execution.exit_code == 0
            record.signatures = [*record.signatures, *filter(None, [execution.signature])][-_MAX_SIGNATURES:]
        self.records.append(record)
        if len(self.records) > _MAX_RECORDS:
            self.records.remove(next(each for each in self.records if each is not self.latest(each.last.command)))
        self.outputs.update(dict.fromkeys(execution.outputs[: MAX_PATHS - len(self.outputs)]))
        if before and after and not execution.disturbed:
            for each in self.records:
                if each.binding and (each.binding.files, each.binding.other_files) == (
                    before.files,
                    before.other_files,
                ):
                    each.binding = structs.replace(each.binding, files=after.files, other_files=after.other_files)

    def deliver(self, delivery: Delivery) -> None:
        for execution in delivery.ended:
            later = self.latest(execution.command)
            self.add(execution)
            if later and later.last.started_at > execution.started_at and later in self.records:
                self.records.append(self.records.pop(self.records.index(later)))
        self.delivery = delivery

    def check(self, command: str, *, cancelled: bool = False) -> Check:
        lane: Lane = self.lanes.commands[command]
        record = self.latest(command)
        check = Check(
            lane=lane, command=command, status="skipped", reason="cancelled" if cancelled else "policy_disabled"
        )
        if record:
            check = self._judged(check, record)
        if unrun := self.unrun.get(command):
            status, reason, detail = unrun
            if not record or status == "blocked":  # A refusal does not hide an earlier failure or a stale pass.
                check = structs.replace(check, status=status, reason=reason, detail=detail)
        return check

    def add_stage(self, name: str, theirs: Verification | None, *, shares: bool, writes: bool) -> None:
        """A child of a workflow has ended. One that can write to shared files outdates those before it."""
        if shares and writes:
            self.stages = [
                (shared, _outdated(earlier) if shared and not (theirs and theirs.files == earlier.files) else earlier)
                for shared, earlier in self.stages
            ]
        if theirs and (theirs.files or theirs.status != "skipped"):
            named = (structs.replace(c, agent=f"{name}/{c.agent}" if c.agent else name) for c in theirs.checks)
            self.stages.append((shares, structs.replace(theirs, checks=tuple(named))))

    def verification(self, *, cancelled: bool = False) -> Verification | None:
        """The tests always count. A build counts if it was run or demanded, or if there are no tests.

        A runner that found no tests does not count beside one that passed some: a project may test in one language.
        """
        if self.stages:
            return _combined([theirs for _, theirs in self.stages])
        lanes, delivery = self.lanes, self.delivery or Delivery()
        checks = tuple(self.check(command, cancelled=cancelled) for command in lanes.commands)
        if not checks:
            return None
        main = self.demanded or lanes.test or lanes.build
        counted = [each for each in checks if each.command in main or self.latest(each.command)]
        tested = any((each.lane, each.status) == ("test", "fresh") for each in checks)
        return Verification(
            status=_worst(each.status for each in counted if not (tested and each.reason == "no_tests")),
            checks=checks,
            tests_changed=delivery.tests_changed,
            edited=delivery.edited if self.delivery else self.has_worked,
            files=delivery.files,
            manifest=delivery.manifest,
        )

    def _judged(self, check: Check, record: Record) -> Check:
        last, binding, delivery = record.last, record.binding, self.delivery
        check = structs.replace(
            check,
            exit_code=last.exit_code,
            call=last.call,
            attempts=record.attempts,
            first_at=record.first_at,
            last_at=last.started_at,
            signatures=tuple(record.signatures),
            binding_id=binding and binding.id,
            binding=binding,
        )

        def judge(status: Status, reason: Reason, **more: object) -> Check:
            return structs.replace(check, status=status, reason=reason, **more)

        if last.end == "unbound" or (delivery and delivery.error):
            return judge("blocked", "environment_blocked", detail=last.detail or (delivery and delivery.error))
        now = delivery and delivery.bindings.get(last.spelled)
        if last.end in ("running", "lost") or not (delivery and now and binding and last.before):
            return check if check.reason == "cancelled" else judge("blocked", "interrupted")
        changed = binding.differences(now)
        if self.in_place and self.acts == record.acts:  # Then it was not the agent that put a stray file there.
            changed = tuple(part for part in changed if part != "other_files")
        if last.disturbed:
            return judge("stale", "changed_during", changed=("files",), paths=last.disturbed)
        if changed:
            return judge("stale", "changed_since", changed=changed, paths=delivery.paths.get(last.spelled, ()))
        if last.after and (moved := tuple(set(last.before.differences(last.after)) - {"files", "other_files"})):
            return judge("stale", "changed_during", changed=tuple(sorted(moved)))
        if record.refused:
            return judge("blocked", "repeated_deterministic_failure")
        if last.end == "timed_out":
            return judge("failed", "timed_out")
        if last.detail:
            return judge("blocked", "environment_blocked", detail=last.detail)
        if last.no_tests:
            return judge("skipped", "no_tests")
        return judge("fresh", "passed") if last.exit_code == 0 else judge("failed", "exit_status")


def _worst(statuses: Iterable[Status]) -> Status:
    return min(statuses, key=STATUSES.index)


def _outdated(earlier: Verification) -> Verification:
    checks = tuple(
        structs.replace(each, status="stale", reason="changed_since", changed=("files",))
        if each.status == "fresh"
        else each
        for each in earlier.checks
    )
    status: Status = "stale" if earlier.status == "fresh" else earlier.status
    return structs.replace(earlier, checks=checks, status=status, edited=True)


def _combined(stages: list[Verification]) -> Verification:
    """Stages that deliver different files leave no one list of them."""
    return structs.replace(
        stages[0] if len({each.files for each in stages}) == 1 else Verification(status="skipped"),
        status=_worst(each.status for each in stages),
        checks=tuple(check for each in stages for check in each.checks),
        tests_changed=tuple(dict.fromkeys(path for each in stages for path in each.tests_changed))[:MAX_PATHS],
        edited=any(each.edited for each in stages),
    )
