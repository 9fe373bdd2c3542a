"""Schedules as an author writes them, and what is refused of them before an agent starts."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Any

from msgspec import structs

from headrace.errors import HeadraceError, SetupError
from headrace.messages import schedules
from headrace.messages.bridges import Chat
from headrace.messages.config import Config
from headrace.messages.posts import Destination
from headrace.messages.schedules import Cause
from headrace.store.deployment import Deployment


@dataclass(frozen=True, slots=True, kw_only=True)
class Occasion:
    """What a schedule's `prepare` is told."""

    schedule: str
    id: str
    """The firing's. It is the same if the function has to be called again."""
    cause: Cause
    due: datetime
    """In the schedule's time zone."""
    data: Any
    """What came with the trigger."""
    runtime_context: Any


class Schedule(schedules.Schedule, frozen=True):
    """One of `Agent(schedules=...)`. It takes the keys of `[[schedules]]`, and a function as `prepare`."""

    prepare: Callable[[Occasion], object] | None = None  # type: ignore[assignment]


def as_tables(given: Sequence[object]) -> list[object]:
    """As TOML would have them: a name stands for each function."""
    return [
        {**table, "prepare": getattr(function, "__name__", "prepare")}
        if isinstance(table, Mapping) and callable(function := table.get("prepare"))
        else table
        for table in map(_table, given)
    ]


def preparers(given: Sequence[object]) -> dict[str, Callable[..., Any]]:
    """By their schedules' names."""
    tables = [table for table in map(_table, given) if isinstance(table, Mapping)]
    return {table["name"]: table["prepare"] for table in tables if callable(table.get("prepare"))}


def problems(config: Config, functions: Mapping[str, object]) -> Iterator[str]:
    names = [schedule.name for schedule in config.schedules]
    for schedule in config.schedules:
        try:
            if names.count(schedule.name) > 1:
                raise SetupError("Another has the same name. Rename one.")
            _check(schedule, config, schedule.name in functions)
        except HeadraceError as error:
            yield f"The schedule {schedule.name}: {error}"


async def check_bridges(config: Config, deployment: Deployment) -> None:
    """A bridge that the agent does not configure is another agent's, or the user's own, and so has run here."""
    for schedule in config.schedules:
        bridge = schedule.destination and Destination.parse(schedule.destination).bridge
        if not bridge or bridge in config.bridges.configured():
            continue
        if await deployment.bus.stream_info(deployment.names.bridge_stream(bridge)) is None:
            raise SetupError(
                f"The schedule {schedule.name} posts to {schedule.destination}, and no bridge named {bridge} is "
                "configured or has ever run here. Check the name, add its table under [bridges], or start it first."
            )


def _check(schedule: schedules.Schedule, config: Config, has_function: bool) -> None:
    from headrace.schedules import times  # An agent without schedules loads no time zones.

    if schedule.cron is not None and schedule.at:
        raise SetupError("It has both `cron` and `at`. Keep one of them.")
    if schedule.prepare is not None and not has_function:
        raise SetupError("`prepare` must be a function. Give the schedule in agent.py, or use `prompt`.")
    if bool(schedule.prompt and schedule.prompt.strip()) == has_function:
        raise SetupError("It needs exactly one of `prompt` and `prepare`.")
    times.check(schedule)
    if schedule.destination is not None:
        bridge, place = Destination.parse(schedule.destination)
        if bridge == "http":
            raise SetupError("The HTTP API posts nothing. Name a chat bridge in `destination`, or leave it out.")
        chat = getattr(config.bridges, bridge, None)
        if isinstance(chat, Chat) and not any(_covers(pattern, place) for pattern in chat.post_to):
            raise SetupError(f"The bridge may not post to {place}. Add its channel to `post_to` in [bridges.{bridge}].")


def _covers(pattern: str, place: str) -> bool:
    """Only the bridge knows where the channel's name ends and the thread's begins."""
    return any(fnmatchcase(place.lower(), pattern.lower() + thread) for thread in ("", "[/#]*"))


def _table(schedule: object) -> object:
    return structs.asdict(schedule) if isinstance(schedule, schedules.Schedule) else schedule
