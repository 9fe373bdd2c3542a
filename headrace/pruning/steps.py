"""A prune from start to end. It keeps no state: what one leaves undone, the next finds in the streams."""

import math
import time
from itertools import chain, zip_longest

from headrace.bus.jetstream import Stored
from headrace.errors import UnavailableError
from headrace.pruning import journals, records
from headrace.pruning.choice import Choice
from headrace.pruning.objects import Sweep, Young
from headrace.pruning.records import Doomed
from headrace.pruning.report import PrunedRun, PruneReport
from headrace.pruning.side_by_side import each
from headrace.pruning.survey import Seen, awaited, survey
from headrace.store.deployment import Deployment


async def prune(deployment: Deployment, choice: Choice, *, dry_run: bool) -> PruneReport:
    deployment.bus.require(f"$JS.API.STREAM.MSG.DELETE.{deployment.names.run_stream(0)}")
    return await _Prune(deployment, choice, dry_run).run()


class _Prune:
    def __init__(self, deployment: Deployment, choice: Choice, dry_run: bool) -> None:
        self._deployment = deployment
        self._choice = choice
        self._now = time.time()
        self._report = PruneReport(dry_run)
        self._gone: set[str] = set()
        self._spans = [(self._now - choice.grace_secs, math.inf)]
        self._dropped: dict[str, set[int]] = {}

    async def run(self) -> PruneReport:
        deployment, choice, report = self._deployment, self._choice, self._report
        families = await self._choose()
        if report.dry_run:
            self._count([run for family in families for run in family])
        else:
            try:
                await self._remove(families)
            except UnavailableError:
                await self._make_room(families)
                await self._remove(families)

        results = await records.results(deployment, self._gone)
        report.results += await self._drop(results)
        report.unread_results = results.spared
        age_secs = math.inf if choice.is_narrowed else max(choice.older_than_secs, records.REDELIVERY_SECS)
        for doomed in await records.of_bridges(deployment, self._gone, self._now - age_secs):
            report.bridge_records += await self._drop(doomed)
        report.schedule_records = await self._drop(await records.of_schedules(deployment, self._now - age_secs))
        await self._sweep()
        if report.runs and not report.dry_run:
            await deployment.bus.send(deployment.names.pruned)
            await deployment.bus.connection.flush()
        return report

    async def _choose(self) -> list[list[Seen]]:
        """In turns from each shard, since a stream syncs one write at a time."""
        queued, by_shard = await awaited(self._deployment) | await records.undelivered(self._deployment), []
        for shard in range(self._deployment.names.shards):
            runs = await survey(self._deployment, shard)
            by_shard.append(self._choice.families(runs, self._now, queued))
            for run in runs.values():
                if run.sealed:
                    self._gone.add(run.id)
                elif run.busy_since and not run.has_ended:
                    # Its worker may have stored an object, and have waited ever since for a server with room.
                    self._spans.append((run.busy_since, run.last_at + run.call_secs + self._choice.grace_secs))
        return [family for family in chain.from_iterable(zip_longest(*by_shard)) if family]

    async def _remove(self, families: list[list[Seen]]) -> None:
        async def remove(family: list[Seen]) -> None:
            self._count(await journals.remove(self._deployment, family))
            family.clear()

        await each(remove, families)

    async def _make_room(self, families: list[list[Seen]]) -> None:
        """A full server takes no seal. Copies of results, and objects that nothing names, can go with no write."""
        chosen = self._gone | {run.id for family in families for run in family}
        self._report.results += await self._drop(await records.results(self._deployment, chosen))
        await self._sweep()

    def _count(self, runs: list[Seen]) -> None:
        for run in runs:
            self._gone.add(run.id)
            self._report.runs.append(PrunedRun(run.id, run.state, run.agent, run.last_at, run.parent))
            self._report.size_bytes += run.size_bytes

    async def _drop(self, doomed: Doomed) -> int:
        if self._report.dry_run:
            self._dropped[doomed.stream] = doomed.seqs
        else:
            await each(lambda seq: self._deployment.bus.delete(doomed.stream, seq), sorted(doomed.seqs))
        self._report.size_bytes += doomed.size_bytes
        return len(doomed.seqs)

    async def _sweep(self) -> None:
        report = self._report
        swept = await Sweep(self._deployment, Young(self._spans), self._is_doomed).run(dry_run=report.dry_run)
        report.objects += swept.objects
        report.size_bytes += swept.size_bytes
        report.unfinished_uploads += swept.unfinished
        report.young_objects = swept.young

    def _is_doomed(self, stream: str, stored: Stored) -> bool:
        if not self._report.dry_run:
            return False
        if stream.startswith(self._deployment.names.stream("RUNS_")):
            return self._deployment.names.run_and_lane(stored.subject)[0] in self._gone
        return stored.seq in self._dropped.get(stream, ())
