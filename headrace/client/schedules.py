"""Reading schedules and their history, and triggering one. Only firing needs a scheduler."""

import asyncio
import time
from contextlib import aclosing
from itertools import islice
from secrets import token_hex
from typing import Any, Literal

import msgspec
from msgspec import Struct

from headrace import ids
from headrace.client.revisions import chosen
from headrace.errors import UsageError
from headrace.messages.base import FORMAT, MAX_DEPTH, encode, too_deep
from headrace.messages.revision import Revision
from headrace.messages.schedules import MAX_DATA_BYTES, Firing, Schedule, Trigger
from headrace.messages.wire import ForeignId
from headrace.store.deployment import Deployment
from headrace.store.schedules import Records, decode, make_stream, pending, with_ledgers

MAX_NEXT_TIMES = 100
WAIT_SECS = 5.0

_POLL_SECS = 0.005


class UnknownScheduleError(UsageError):
    """No published agent has a schedule of that name."""


class ReusedIdError(UsageError):
    """An id that makes a repeat safe came with another request than the first time."""


class ScheduleInfo(Struct, frozen=True):
    agent: str
    revision: str
    schedule: Schedule
    clock: bool
    """Whether the clock fires it."""
    next_times: list[float]
    """In Unix seconds."""
    last: Firing | None


async def listing(deployment: Deployment, agent: str | None, count: int) -> list[ScheduleInfo]:
    from headrace.schedules import deciding, times  # A client that asks for no times loads no zones.

    if not 0 <= count <= MAX_NEXT_TIMES:
        raise UsageError(f"Ask for 0 to {MAX_NEXT_TIMES} next times, not {count}.")
    used, found = await with_ledgers(deployment), []
    for revision_id, revision in await _revisions(deployment, agent):
        for schedule in revision.config.schedules:
            clock = deciding.timing(revision.config, schedule.name) is not None
            last, start = None, time.time()
            if (revision.name, schedule.name) in used:
                ledger, _ = await Records(deployment, revision.name, schedule.name).ledger()
                last = max((*ledger.closed, *(each.firing for each in ledger.open)), key=_due, default=None)
                start = max(start, ledger.through)
            coming = list(islice(times.after(schedule, start), count)) if clock else []
            found.append(ScheduleInfo(revision.name, revision_id, schedule, clock, coming, last))
    return found


async def find(deployment: Deployment, name: str, agent: str | None) -> tuple[str, Schedule]:
    """The schedule and its agent."""
    known = await _published(deployment, agent)
    key = _one(name, set(known))
    return key[0], known[key]


async def history(deployment: Deployment, name: str, agent: str | None, limit: int) -> list[Firing]:
    """From the newest back. A schedule that was removed keeps its history."""
    if limit < 1:
        raise UsageError(f"Ask for 1 firing or more, not {limit}.")
    used = {key for key in await with_ledgers(deployment) if agent is None or key[0] == agent.lower()}
    records = Records(deployment, *_one(name, used.union(await _published(deployment, agent))))
    if await deployment.bus.stream_info(deployment.names.schedule_stream) is None:
        return []
    firings, seq = await _firings(records, 0)
    while len(firings) < limit and (stored := await records.next_trigger(seq)):
        seq, waiting = stored.seq, pending(stored)
        firings.setdefault(waiting.id, waiting)
    return sorted(firings.values(), key=_due, reverse=True)[:limit]


async def trigger(
    deployment: Deployment,
    name: str,
    agent: str | None,
    cause: Literal["manual", "external"],
    trigger_id: str | None,
    data: Any,
    principal: str | None,
    wait_secs: float,
) -> Firing:
    given = Trigger(FORMAT, cause, principal, data)
    firing_id = f"{cause}-{_checked_key(token_hex(12) if trigger_id is None else trigger_id, given)}"
    agent, schedule = await find(deployment, name, agent)
    deployment.bus.require(deployment.names.schedule(agent, schedule.name, f"trigger.{firing_id}"))
    await make_stream(deployment)
    records = Records(deployment, agent, schedule.name)
    stored = await records.add_trigger(firing_id, given)
    if decode(stored, Trigger) != msgspec.json.decode(encode(given), type=Trigger):
        raise ReusedIdError("This id was used for a trigger with other data or another principal. Use a new one.")
    deadline, pause = time.monotonic() + wait_secs, _POLL_SECS
    while True:
        firings, triggered = await _firings(records, stored.seq)
        if firing_id not in firings and triggered >= stored.seq:
            raise UsageError("This trigger's id was used before the history that is kept. Use a new one.")
        firing = firings.get(firing_id) or pending(stored)
        if firing.state not in ("pending", "preparing", "starting") or (left := deadline - time.monotonic()) <= 0:
            return firing
        await asyncio.sleep(min(left, pause := min(pause * 1.5, 0.5)))


def _checked_key(trigger_id: str, given: Trigger) -> str:
    if too_deep(given.data, MAX_DEPTH - 1):
        raise UsageError(f"The trigger's data is nested more than {MAX_DEPTH - 1} deep. Flatten it.")
    try:
        msgspec.convert((trigger_id, given.principal), tuple[ForeignId, ForeignId | None])
    except msgspec.ValidationError:
        raise UsageError("A trigger's id and its principal must each have 1 to 256 characters.") from None
    try:
        encode(given)
        if (size := len(encode(given.data))) > MAX_DATA_BYTES:
            raise UsageError(f"The trigger's data has {size:,} bytes, and the limit is {MAX_DATA_BYTES:,}. Shorten it.")
        return ids.key(trigger_id)[:20]
    except (TypeError, ValueError) as error:
        raise UsageError(f"The trigger is not valid: {error}.") from None


async def _firings(records: Records, after: int) -> tuple[dict[str, Firing], int]:
    """Each as it last was, and the sequence of the last trigger that a scheduler has seen."""
    firings: dict[str, Firing] = {}
    triggered = 0
    async with aclosing(records.ledgers(after)) as ledgers:
        async for ledger in ledgers:
            firings |= {each.id: each for each in (*ledger.closed, *(held.firing for held in ledger.open))}
            triggered = ledger.triggered
    return firings, triggered


async def _revisions(deployment: Deployment, agent: str | None) -> list[tuple[str, Revision]]:
    agents = await deployment.index.agents()
    wanted = sorted(agents) if agent is None else [await chosen(deployment, agent)]
    return [(agents[each], await deployment.index.revision(agents[each])) for each in wanted if each in agents]


async def _published(deployment: Deployment, agent: str | None) -> dict[tuple[str, str], Schedule]:
    revisions = [revision for _, revision in await _revisions(deployment, agent)]
    return {(each.name, schedule.name): schedule for each in revisions for schedule in each.config.schedules}


def _one(name: str, known: set[tuple[str, str]]) -> tuple[str, str]:
    fitting = sorted(key for key in known if key[1] == name.lower())
    if len(fitting) > 1:
        raise UsageError(f"Several agents have a schedule {name}. Name one of: {', '.join(a for a, _ in fitting)}.")
    if not fitting:
        others = ", ".join(sorted({each for _, each in known}))
        advice = f"The schedules are: {others}." if known else "Add [[schedules]] to headrace.toml, and publish it."
        raise UnknownScheduleError(f"There is no schedule {name[:80]!r}. {advice}")
    return fitting[0]


def _due(firing: Firing) -> float:
    return firing.due
