"""When a schedule is due. Instants are Unix seconds, so no comparison depends on a zone."""

from collections.abc import Iterator
from datetime import UTC, datetime
from difflib import get_close_matches
from functools import cache
from itertools import takewhile
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from headrace.errors import SetupError
from headrace.messages.schedules import Schedule

_WORDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FORM = 'Write minute, hour, day of month, month and day of week, as in "30 2 * * MON-FRI"'
_YEARS = range(1971, 9000)


@cache
def zone(name: str) -> ZoneInfo:
    # `localtime` is a file in some hosts' databases, and means something else on each.
    if name.lower() != "localtime":
        try:
            return ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            pass
    known = {each.lower(): each for each in available_timezones() - {"localtime"}}
    if (wanted := name.strip().lower()) in known:
        return ZoneInfo(known[wanted])
    close = [each for each in sorted(known) if each.endswith("/" + wanted.replace(" ", "_"))]
    close += get_close_matches(wanted, known, 1, 0.8)
    advice = f"Did you mean {known[close[0]]}?" if close else "Use an IANA name, such as Europe/Berlin."
    raise SetupError(f"There is no time zone {name!r}. {advice}")


def local(schedule: Schedule, instant: float) -> datetime:
    return datetime.fromtimestamp(instant, zone(schedule.timezone))


def check(schedule: Schedule) -> None:
    zone(schedule.timezone)
    if schedule.at and schedule.at.year not in _YEARS:
        raise SetupError(f"`at` is in the year {schedule.at.year}. Use one from {_YEARS[0]} to {_YEARS[-1]}.")
    if schedule.cron is None:
        return
    if len(_expression(schedule.cron).split()) != 5:
        raise SetupError(f"The cron {schedule.cron!r} does not have five fields. {_FORM}, or a word such as @daily.")
    try:
        if next(after(schedule, datetime(2000, 1, 1, tzinfo=UTC).timestamp()), None) is None:
            raise SetupError(f"The cron {schedule.cron!r} is never due. Check its days and months.")
    except CronSimError as error:
        raise SetupError(f"The cron {schedule.cron!r} has a {str(error).lower()}. {_FORM}.") from None


def once(schedule: Schedule) -> float | None:
    at = schedule.at
    return (at if at.tzinfo else at.replace(tzinfo=zone(schedule.timezone))).timestamp() if at else None


def after(schedule: Schedule, instant: float) -> Iterator[float]:
    """Each is later than the one before, also where the wall clock goes back."""
    if schedule.cron:
        for time in _matches(_expression(schedule.cron), local(schedule, instant)):
            if time.timestamp() > instant:
                yield (instant := time.timestamp())
    elif (at := once(schedule)) and at > instant:
        yield at


def between(schedule: Schedule, start: float, end: float) -> Iterator[float]:
    """After `start`, and up to `end`."""
    return takewhile(lambda due: due <= end, after(schedule, start))


def latest(schedule: Schedule, start: float, end: float) -> float | None:
    """The last of `between`. It looks back from `end`, so that a year of downtime costs no more than an hour."""
    secs = 60
    while (found := max(between(schedule, max(start, end - secs), end), default=None)) is None and end - secs > start:
        secs *= 4
    return found


def _matches(expression: str, start: datetime) -> Iterator[datetime]:
    """With a `*` there, cronsim strides by whole hours, and misses a time where the clocks move by 30 minutes."""
    plain = CronSim(expression, start)
    minute, hour, *days = expression.split()
    if "*" not in (minute[0], hour[0]):
        return plain
    return (time for time in CronSim(" ".join((minute, "*", *days)), start) if time.hour in plain.hours)


def _expression(cron: str) -> str:
    return _WORDS.get(cron.strip().lower(), cron)
