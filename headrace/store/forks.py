"""A run as it was after each of its steps, and opening a new run from one of those points."""

from dataclasses import dataclass, field, replace

from msgspec import structs

from headrace import ids, subjects
from headrace.errors import UsageError
from headrace.messages.base import FORMAT, encode
from headrace.messages.config import Pools
from headrace.messages.entries import Origin, Submitted
from headrace.messages.files import Files
from headrace.messages.index import Marker, fingerprint
from headrace.messages.wire import Task
from headrace.run.fold import apply
from headrace.run.state import Item, Run
from headrace.store.deployment import Deployment
from headrace.store.references import named_in
from headrace.store.runs import checked_run, load


@dataclass(frozen=True, slots=True)
class Point:
    step: int
    files: Files
    skills: tuple[str, ...] = ()
    items: list[Item] = field(default_factory=list)
    length: int = 0
    """A history only grows, and a rewrite makes a new list. So points share one, each with its length."""


@dataclass(frozen=True, slots=True)
class Past:
    run: Run
    task: Submitted
    """The latest."""
    points: dict[int, Point]
    """By step. Step 0 is the start."""
    settled: Point
    """The latest, with what happened between steps or after the last, and with no part of a step in progress."""

    def at(self, step: int | None) -> Point:
        if step is None:
            return self.settled
        if step not in self.points:
            later = [number for number in self.points if number]
            steps = f"steps {min(later)} to {max(later)}" if later else "no finished step"
            failed = " That one got no reply." * (bool(later) and min(later) < step < max(later))
            raise UsageError(f"Run {self.run.id} has no step {step}. It has {steps}, and 0 is its start.{failed}")
        return self.points[step]


async def past(deployment: Deployment, run_id: str) -> Past:
    _, entries = await load(deployment, run_id)
    tasks = [entry.body for entry in entries if isinstance(entry.body, Submitted)]
    if not tasks:
        raise UsageError(f"Run {run_id} only holds a task that was refused. It has no conversation and no files.")
    run, points, origin = Run(run_id), dict[int, Point](), tasks[0].origin
    files = start = origin.files if origin else tasks[0].plan.workspace.files
    if origin:
        points[origin.step] = Point(origin.step, start, origin.skills, list(origin.history), len(origin.history))
    for entry in entries:
        apply(run, entry)
        if run.last_step and run.last_step[0] not in points:
            number, items, length = run.last_step
            points[number] = Point(number, files := run.files or start, tuple(run.skills), items, length)
        elif run.turn is None:
            files = run.files or start
        if run.first_snapshot and run.files and not start.snapshot:
            start = Files(run.first_snapshot, run.files.space)

    def dated(point: Point) -> Point:
        """What the files were before the first call is known only after it."""
        return point if point.files.copy else replace(point, files=start)

    settled = Point(max(points, default=0), files, tuple(run.skills), run.history, len(run.history))
    by_step = {0: Point(0, start)} | {number: dated(point) for number, point in points.items()}
    return Past(run, tasks[-1], by_step, dated(settled))


async def open_fork(deployment: Deployment, task: Task, published_at: int = 0, trace: str | None = None) -> None:
    """The new run's first entry holds the conversation and names the snapshot, so it needs nothing of its origin."""
    old = await past(deployment, str(task.run_id))
    plan, point, run = old.task.plan, old.at(task.step), ids.new_run_id(task.task_id)
    if old.task.parent:
        raise UsageError(f"Run {old.run.id} is a child of run {old.task.parent.run}. Fork that one.")
    if plan.workspace.in_place:
        raise UsageError(f"Run {old.run.id} works in place, so it has no snapshots and cannot be forked.")
    if point.files.unsaved:
        raise UsageError(f"The files of step {point.step} were not saved: {point.files.unsaved}. Fork an earlier step.")
    if subjects.is_private(plan.pools.model):
        plan = structs.replace(plan, pools=Pools.all(subjects.private_pool(run)))
    files, history = Files(point.files.snapshot, point.files.space), tuple(point.items[: point.length])
    origin = Origin(old.run.id, point.step, history, files, point.skills, tuple(sorted(old.run.principals, key=str)))
    fact = Submitted(
        task.task_id,
        "",
        plan,
        task.metadata or {},
        principal=task.principal,
        command="fork",
        reply_to=task.reply_to,
        origin=origin,
        start=None if files.snapshot else old.run.start,
    )
    pools_space = subjects.bucket_space("executor", plan.pools.executor)
    await _claim_objects(deployment, fact, {subjects.BODIES, pools_space, files.space})
    await checked_run(deployment, old.run.id)  # If it is not sealed by now, no prune has swept them, and none will.
    own = Marker(FORMAT, run, published_at, plan.revision, fingerprint(task))
    marker = await deployment.index.mark(task.task_id, own)
    if marker.origin == published_at:
        await deployment.journal.push(marker.run, subjects.INBOX_LANE, fact, trace=trace)


async def _claim_objects(deployment: Deployment, fact: Submitted, spaces: set[str]) -> None:
    """A prune keeps what was described lately, and all that is named in it."""
    for space in spaces - {""}:
        for name in set(named_in(encode(fact))):
            await deployment.blobs.renew(space, name)
