"""`submit --batch`."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from headrace.actors.intake import unfit
from headrace.cli import output
from headrace.cli.batch_file import read_batch
from headrace.cli.progress import Progress, for_each
from headrace.cli.target import Target
from headrace.cli.transcript import cost, exit_status
from headrace.cli.waiting import Waiter
from headrace.client import Client, Ticket
from headrace.client.stalls import Lookout
from headrace.client.tasks import publish
from headrace.errors import PrunedError, UsageError
from headrace.messages.base import encode
from headrace.messages.wire import Result, Task, Usage


async def submit(
    target: Target, path: Path, name: str | None, agent: str | None, sender: str | None, wait: bool
) -> int:
    async with target.client() as client:
        tasks = await load_batch(client, path, name, agent or target.agent_name, sender=sender)
        tickets, new = await send_all(client, tasks)
        before = f" The other {len(tasks) - new:,} were submitted before." * (new < len(tasks))
        output.note(f"Submitted {new:,} of {len(tasks):,} tasks.{before}")
        await note_if_nothing_is_up(target, client)
        if wait:
            return await print_results(target, client, tickets)
    for ticket in tickets:
        output.json({"task_id": ticket.task_id}) if target.json else output.data(ticket.task_id)
    return 0


async def load_batch(
    client: Client, path: Path, name: str | None, agent: str | None, *, sender: str | None = None, check: bool = True
) -> list[Task]:
    """With `check`, also against the agents as they are published now."""
    index = client.deployment.index
    plans = {agent: (await index.revision(current)).plan(current) for agent, current in (await index.agents()).items()}
    default = agent or (next(iter(plans)) if len(plans) == 1 else None)
    verdicts: dict[bytes, str | None] = {}

    def choose(task: Task) -> str | None:
        chosen = task.agent or (None if task.run_id else default)
        if not (chosen or task.run_id):
            raise UsageError(f"It needs an agent. Name one for the batch; published are: {', '.join(plans) or 'none'}.")
        return chosen and chosen.lower()

    def objection(task: Task) -> str | None:
        if not (check and task.agent):
            return None
        if task.agent not in plans:
            # With none published, the `up` that takes the batch in publishes its agent first.
            return f"No agent {task.agent!r} is published. These are: {', '.join(plans)}." if plans else None
        if (key := encode([task.agent, task.options, task.output_schema])) not in verdicts:
            verdicts[key] = unfit(task, plans[task.agent])
        return verdicts[key]

    tasks = read_batch(path, name, choose, objection)
    return [structs.replace(task, principal=task.principal or sender) for task in tasks] if sender else tasks


async def send_all(client: Client, tasks: Sequence[Task]) -> tuple[list[Ticket], int]:
    """A ticket for each task, and how many had not been taken in before. A conversation's tasks keep their order."""
    deployment, progress = client.deployment, Progress("Submitted", len(tasks))
    conversations: dict[str | int, list[Task]] = defaultdict(list)
    for position, task in enumerate(tasks):
        conversations[task.run_id or task.address or position].append(task)
    origins: dict[str, int] = {}

    async def send(conversation: list[Task]) -> None:
        for task in conversation:
            if not await is_taken_in(client, task.task_id):
                origins[task.task_id] = await publish(deployment, task)
            progress.add()

    await for_each(list(conversations.values()), send)
    progress.erase()
    return [Ticket(task.task_id, origins.get(task.task_id, 0)) for task in tasks], len(origins)


async def is_taken_in(client: Client, task_id: str) -> bool:
    marker = await client.deployment.index.marker(task_id)
    return marker is not None and marker.revision is not None


async def note_if_nothing_is_up(target: Target, client: Client) -> None:
    if not await Lookout(client.deployment).is_served("supervisor"):
        output.note(f"The tasks are stored. They start when actors are up: headrace up{target.flags}")


async def print_results(target: Target, client: Client, tickets: Sequence[Ticket]) -> int:
    """As JSON Lines in the tickets' order, each as soon as those before it are there."""
    waiter, progress = Waiter(client, target), Progress("Finished", len(tickets))
    early: dict[int, Result | None] = {}
    states: Counter[str] = Counter()
    statuses, usage = set(), Usage()

    async def collect(position: int) -> None:
        nonlocal usage
        try:
            early[position] = await waiter.wait(tickets[position])
        except PrunedError:
            early[position] = None
        while (turn := states.total()) in early:
            if output.stdout.isatty():
                progress.erase()
            result = early.pop(turn)
            output.json(result or {"task_id": tickets[turn].task_id, "state": "pruned"})
            states[result.state if result else "pruned"] += 1
            statuses.add(exit_status(result) if result else 2)
            usage += result.usage if result else Usage()

    await for_each(range(len(tickets)), collect, progress)
    output.note(f"{', '.join(f'{count:,} {state}' for state, count in sorted(states.items()))}; {cost(usage)}")
    return min(statuses - {0}, default=0)
