"""Finding the calls that no actor is there to take. A live actor keeps a pull standing at its consumer."""

import asyncio
from contextlib import aclosing
from time import monotonic, time
from typing import Any

from msgspec import Struct

from headrace import subjects
from headrace.bus.requests import RefusedError
from headrace.client.actors import roll_call
from headrace.messages.presence import Presence
from headrace.run.fold import apply
from headrace.run.state import Run, Turn
from headrace.store.deployment import Deployment

_FRESH_SECS = 1
_FULL = 64
"""An actor that holds this many of a shard's calls may have stopped pulling for want of room."""


class Stall(Struct, frozen=True):
    """Why a run does not go on."""

    missing: str
    """`supervisor`, `model`, `executor`, `host`, `capacity` on executors, or `run` for a turn of that command."""
    problem: str
    command: str
    """The one that mends it."""


def _start(role: str, pool: str) -> str:
    return f"headrace actor {role}{'' if pool == subjects.DEFAULT_POOL else f' --pool {pool}'}"


def _is_full(executor: Presence) -> bool:
    return executor.busy == executor.capacity


class Lookout:
    """Each look at a run reads only what is new in its journal, and in those of its children."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._known: dict[tuple[str, str, str], tuple[float, bool]] = {}
        self._executors: dict[str, tuple[float, list[Presence]]] = {}
        self._asking = asyncio.Lock()

    async def catch_up(self, run: Run) -> Run:
        async with aclosing(self._deployment.journal.read(run.id, max(run.tails.values(), default=0))) as entries:
            async for entry in entries:
                apply(run, entry)
        return run

    async def stalls(self, run: Run, children: dict[str, Run] | None = None) -> tuple[Stall, ...]:
        """For a run that is up to date. `children` keeps the folds of its children from one look to the next."""
        turn = run.turn
        if turn is None or turn.waiting:
            return ()
        if owner := subjects.private_owner(turn.plan.pools.model):
            if await self.is_served("model", turn.plan.pools.model, turn.plan.agent, owner):
                return ()
            return (Stall("run", "The command that ran this turn has ended.", f"headrace run --resume {owner}"),)
        if not await self.is_served("supervisor"):
            return (Stall("supervisor", "No supervisor is up.", "headrace up"),)
        return tuple(dict.fromkeys(await self._of_calls(run, run, {} if children is None else children)))

    async def is_served(self, role: str, pool: str = "", target: str = ">", only_run: str | None = None) -> bool:
        async with self._asking:
            at, served = self._known.get((role, pool, target), (None, False))
            if at is None or monotonic() - at > _FRESH_SECS:
                served = await self._ask(role, pool, target, only_run)
                self._known[role, pool, target] = monotonic(), served
        return served

    async def _of_calls(self, root: Run, run: Run, children: dict[str, Run]) -> list[Stall]:
        turn = run.turn
        if turn is None:
            return []
        targets = {"model": turn.plan.agent, "executor": subjects.HOME_EXECUTOR, "host": turn.plan.code}
        needed = dict.fromkeys(subjects.role_and_pool(call.lane) for call in run.calls.values())
        found = [
            await self._stall(root, turn, role, pool)
            for role, pool in needed
            if not await self.is_served(role, pool, str(targets[role]))
        ]
        if not found and (full := await self._at_capacity(run, turn)):
            found.append(full)
        for child in turn.children.values():
            folded = await self.catch_up(children.setdefault(child.run, Run(child.run)))
            found += await self._of_calls(root, folded, children)
        return found

    async def _at_capacity(self, run: Run, turn: Turn) -> Stall | None:
        """The roll call takes time, so it is made only for a call that has lain unclaimed."""
        calls = [call for call in run.calls.values() if subjects.role_and_pool(call.lane)[0] == "executor"]
        if not calls or any(call.started for call in calls) or time() - run.now < _FRESH_SECS:
            return None
        pool = turn.plan.pools.executor
        async with self._asking:
            if pool not in self._executors or monotonic() - self._executors[pool][0] > _FRESH_SECS:
                heard = await roll_call(self._deployment, kind="executor", pool=pool)
                self._executors[pool] = monotonic(), [each for each in heard if each.home]
        executors, start = self._executors[pool][1], _start("executor", pool)
        working = [each for each in executors if each.state == "up"]
        if executors and not working:
            return Stall("executor", f"Every executor of the pool {pool} is draining.", start)
        if home := next((each for each in working if each.home == (run.home or turn.plan.workspace.home)), None):
            if home.trouble and not _is_full(home):
                return Stall("capacity", f"Its executor, {home.name}, has not taken the call. {home.trouble}", start)
            problem = f"Its executor, {home.name}, is at its capacity of {home.capacity}, so the call waits its turn."
            return Stall("capacity", problem, "headrace actors") if _is_full(home) else None
        if working and all(each.trouble or _is_full(each) for each in working):
            troubles = "".join(f" On {each.name}: {each.trouble}" for each in working if each.trouble)
            return Stall("capacity", f"No executor of the pool {pool} has room for another run.{troubles}", start)
        return None

    async def _stall(self, root: Run, turn: Turn, role: str, pool: str) -> Stall:
        start = _start(role, pool)
        if role == "model":
            return Stall(role, "No model caller is up.", start)
        if role == "executor":
            where = "" if pool == subjects.DEFAULT_POOL else f" in the pool {pool}"
            return Stall(role, f"No executor is up{where}.", start)
        assert root.turn
        index, plan = self._deployment.index, root.turn.plan
        problem = f"No host has the code of {turn.plan.agent} at revision {turn.plan.revision}."
        current = (await index.agents()).get(plan.agent, plan.revision)
        if current != plan.revision and turn.plan.code not in (await index.revision(current)).codes():
            return Stall(role, problem, f"headrace move {root.id}")
        return Stall(role, problem, start)

    async def _ask(self, role: str, pool: str, target: str, only_run: str | None) -> bool:
        names = self._deployment.names
        full = []
        for shard in [names.shard(only_run)] if only_run else range(names.shards):
            consumers = [
                consumer
                for consumer in await self._consumers(names.run_stream(shard), role, pool)
                if consumer["config"]["filter_subject"].rpartition(".")[2] in ("*", target)
            ]
            if any(consumer["num_waiting"] for consumer in consumers):
                return True
            full.append(any(consumer["num_ack_pending"] >= _FULL for consumer in consumers))
        return all(full)

    async def _consumers(self, stream: str, role: str, pool: str) -> list[dict[str, Any]]:
        bus = self._deployment.bus
        names: list[str] = []
        while page := (await bus.api(f"CONSUMER.NAMES.{stream}", {"offset": len(names)}))["consumers"]:
            names += page
        found = []
        for name in names:
            if name.split("~")[:2] == ([role, pool] if pool else [role]):
                try:
                    found.append(await bus.api(f"CONSUMER.INFO.{stream}.{name}"))
                except RefusedError:
                    continue  # It expired meanwhile.
        return found
