"""Writing what a run owes after a command has added a fact. No supervisor may be up, and any number may do this."""

from headrace import telemetry
from headrace.actors.runs import Runs
from headrace.actors.supervisor import Supervisor
from headrace.run.state import Run
from headrace.store.deployment import Deployment


class Settler:
    def __init__(self, deployment: Deployment) -> None:
        self._runs = Runs(deployment)
        self._may_settle = deployment.journal.takes_orders
        self._supervisor = Supervisor(deployment, self._runs, telemetry.observer())

    async def read(self, run_id: str) -> Run:
        """The run as it stands. `settle` goes on from here."""
        cached = self._runs.get(run_id)
        await self._runs.catch_up(cached)
        return cached.run

    async def settle(self, run_id: str) -> Run:
        """Its children too, and then the run again for what they told it. A restricted key only reads."""
        if not self._may_settle:
            return await self.read(run_id)
        run = self._runs.get(run_id).run
        await self._supervisor.settle(run_id)
        if not (run.turn and run.turn.children):
            return run
        for child in list(run.turn.children.values()):
            await self.settle(child.run)
        run = self._runs.get(run_id).run
        await self._supervisor.settle(run_id)
        return run
