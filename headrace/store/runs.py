"""Reading a run whole, and acting on it from outside. No actor needs to be up."""

import time
from contextlib import aclosing
from secrets import token_hex

from headrace import ids, subjects
from headrace.errors import DamagedError, PrunedError, UsageError
from headrace.messages.entries import Answered, Entry
from headrace.messages.wire import Answer
from headrace.run.fold import apply
from headrace.run.people import refusal
from headrace.run.state import Run
from headrace.store.deployment import Deployment


async def checked_run(deployment: Deployment, run_id: str) -> str:
    if not (ids.is_run_id(run_id) and await deployment.journal.tail(run_id, ">")):
        raise UsageError(f"There is no run {run_id!r} here. `headrace runs` lists them; give it the same --agent.")
    if await deployment.journal.seal(run_id):
        raise PrunedError(run_id)
    return run_id


async def load(deployment: Deployment, run_id: str) -> tuple[Run, list[Entry]]:
    run = Run(await checked_run(deployment, run_id))
    return run, await _fold(deployment, run, 0)


async def answer(deployment: Deployment, given: Answer) -> Run:
    """Store an answer, and return the run after it. Raises `UsageError` if it does not count."""
    run, entries = await load(deployment, given.run_id)
    fact = Answered(given.request_id, token_hex(6), given.text, given.approved, given.principal)
    if problem := refusal(run, fact, time.time()):
        raise UsageError(problem)
    await deployment.journal.push(run.id, subjects.CONTROL_LANE, fact)
    # The fold decides, and another answer or the deadline may have come first.
    await _fold(deployment, run, entries[-1].seq)
    if run.decided.get(fact.request_id) != fact.nonce:
        raise UsageError(refusal(run, fact, run.now) or f"The answer to {fact.request_id} did not count.")
    return run


async def _fold(deployment: Deployment, run: Run, after: int) -> list[Entry]:
    try:
        async with aclosing(deployment.journal.read(run.id, after)) as journal:
            entries = [entry async for entry in journal]
        for entry in entries:
            apply(run, entry)
    except DamagedError:
        await checked_run(deployment, run.id)  # A prune may have overtaken the read.
        raise
    return entries
