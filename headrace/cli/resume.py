"""Which run `run --resume` means."""

from nats.errors import NoRespondersError

from headrace import ids, subjects
from headrace.client import Client
from headrace.errors import UsageError
from headrace.messages.entries import Entry, Submitted
from headrace.run.state import Run
from headrace.store import runs

_SEARCHED_RUNS = 200
_ANSWER_SECS = 2


async def find_run(client: Client, words: list[str]) -> tuple[Run, Submitted, str]:
    """The run, its latest task, and the text for a new turn, if any."""
    named = next(filter(ids.is_run_id, words), None)
    text = " ".join(word for word in words if word is not named)
    if named:
        run, last = await _load(client, named)
        if last is None:
            raise UsageError(f"Run {named} was not started by `headrace run`. It goes on under `headrace up`.")
        if await _is_live(client, named):
            raise UsageError(f"Another `headrace run` has run {named}. Watch it with `headrace tail {named}`.")
        return run, last, text

    # With no id, the text can only be the interrupted command's own, typed again.
    for summary in await client.runs(_SEARCHED_RUNS):
        if summary.state in ("pending", "running", "waiting"):
            run, last = await _load(client, summary.run_id)
            if last and text in ("", last.text) and not await _is_live(client, run.id):
                return run, last, ""
    which = "with that text " if text else ""
    raise UsageError(f"No interrupted run {which}is here. Name one: headrace run --resume RUN [TEXT].")


async def _load(client: Client, run_id: str) -> tuple[Run, Submitted | None]:
    run, entries = await runs.load(client.deployment, run_id)
    return run, last_private_task(run_id, entries)


def last_private_task(run_id: str, entries: list[Entry]) -> Submitted | None:
    """The run's latest task, if that was for the actors of a `headrace run` command."""
    last = next((entry.body for entry in reversed(entries) if isinstance(entry.body, Submitted)), None)
    return last if last and last.plan.pools.model == subjects.private_pool(run_id) else None


async def _is_live(client: Client, run_id: str) -> bool:
    """The server knows whether anything listens in the run's pool. A suspended command does, and cannot answer."""
    subject = client.deployment.names.stop("model", subjects.private_pool(run_id))
    try:
        await client.connection.request(subject, timeout=_ANSWER_SECS)
    except NoRespondersError:
        return False
    except TimeoutError:
        pass
    return True
