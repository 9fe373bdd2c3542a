"""What becomes of due times and triggers. A decision counts once its ledger is stored."""

from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice

from msgspec.structs import replace

from headrace.messages.config import Config
from headrace.messages.schedules import Firing, FiringState, Ledger, Open, Schedule
from headrace.schedules import times

ON_TIME_SECS = 30
"""Up to here, a firing is not a catch-up."""
MAX_UNFINISHED = 16
UNFINISHED = ("preparing", "starting", "running", "waiting")

_COUNTED_MISSES = 1000
_NOTICE_SECS = 3600


@dataclass(frozen=True, slots=True)
class Published:
    """A schedule in an agent's current revision."""

    schedule: Schedule
    revision: str
    since: float | None
    """From when the clock has had these times without a break. None while the clock does not fire it."""


def named(config: Config, name: str) -> Schedule | None:
    return next((schedule for schedule in config.schedules if schedule.name == name), None)


def timing(config: Config, name: str) -> tuple[object, ...] | None:
    """All that decides when the clock fires this schedule, if it does."""
    schedule = named(config, name)
    if schedule and (schedule.cron or schedule.at) and config.schedule_clock and not schedule.paused:
        return schedule.cron, schedule.at, schedule.timezone
    return None


def next_due(ledger: Ledger, published: Published) -> float | None:
    if published.since is None:
        return None
    return next(times.after(published.schedule, max(ledger.through, published.since)), None)


def by_clock(ledger: Ledger, published: Published, now: float) -> Ledger:
    """Of the times that have come, only the latest can fire. The others are one miss."""
    schedule, since = published.schedule, published.since
    if since is None:
        return ledger
    if (at := times.once(schedule)) and ledger.through < at <= since:
        missed = _ended(_due(published, at), "missed", "Its time was already past when it was published.", now)
        return _with(replace(ledger, through=at), missed)
    start = max(ledger.through, since)
    due = times.latest(schedule, start, now)
    if due is None:
        return ledger
    ledger = replace(ledger, through=due)
    limit = schedule.late_secs if schedule.catch_up == "latest" else ON_TIME_SECS
    fires = now - due <= limit
    if passed := list(islice(times.between(schedule, start, due - 1 if fires else due), _COUNTED_MISSES + 1)):
        count = f"over {_COUNTED_MISSES:,}" if len(passed) > _COUNTED_MISSES else len(passed)
        detail = "No scheduler was up at that time." if count == 1 else f"No scheduler was up for {count} due times."
        rule = "`late_secs` allows" if schedule.catch_up == "latest" else '`catch_up = "skip"` allows'
        detail += " Only the latest time is caught up." if fires else f" It is now later than the {limit:g} s {rule}."
        ledger = _with(ledger, _ended(_due(published, passed[0]), "missed", detail, now))
    return _admit(ledger, schedule, _due(published, due), now) if fires else ledger


def by_trigger(ledger: Ledger, published: Published | None, firing: Firing, seq: int, now: float) -> Ledger:
    ledger = replace(ledger, triggered=seq)
    if published is None:
        return _with(ledger, _ended(firing, "missed", "The schedule was removed before a scheduler saw this.", now))
    schedule, firing = published.schedule, replace(firing, revision=published.revision)
    if now - firing.due > schedule.late_secs:
        detail = f"No scheduler was up within the {schedule.late_secs:g} s `late_secs` allows."
        return _with(ledger, _ended(firing, "missed", detail, now))
    return _admit(ledger, schedule, firing, now)


def _admit(ledger: Ledger, schedule: Schedule, firing: Firing, now: float) -> Ledger:
    unfinished = [each.firing for each in ledger.open if each.firing.state in UNFINISHED]
    if len(unfinished) < (1 if schedule.overlap == "skip" else MAX_UNFINISHED):
        return _with(ledger, Open(replace(firing, state="preparing" if schedule.prepare else "starting"), now))
    oldest = unfinished[0]
    detail = f"The firing {oldest.id} is still {oldest.state}"
    detail += f", in run {oldest.run_ids[0]}." if len(oldest.run_ids) == 1 else "."
    if schedule.overlap == "allow":
        detail += f" {MAX_UNFINISHED} are unfinished, which is the limit."
    # A schedule for every minute must not flood its channel behind one slow run.
    notice = f"behind {oldest.id} {now // _NOTICE_SECS:.0f}"
    return _with(ledger, replace(_ended(firing, "skipped", detail, now), notice=notice))


def _due(published: Published, due: float) -> Firing:
    stamp = datetime.fromtimestamp(due, UTC).strftime("%Y%m%dT%H%M%SZ")
    return Firing(id=stamp, cause="clock", due=due, state="pending", revision=published.revision)


def _ended(firing: Firing, state: FiringState, detail: str, now: float) -> Open:
    return Open(replace(firing, state=state, detail=detail, ended_at=now), now, notice=firing.id)


def _with(ledger: Ledger, added: Open) -> Ledger:
    return replace(ledger, open=(*ledger.open, added))
