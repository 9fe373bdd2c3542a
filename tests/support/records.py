"""Journals written straight to a real server, and recorders that a test drives by hand."""

from contextlib import aclosing, asynccontextmanager

import msgspec

from headrace import ids
from headrace.actors.recorder.file import RecordsFile
from headrace.actors.recorder.ingest import BATCH_ENTRIES
from headrace.actors.recorder.recorder import Recorder
from headrace.client.sql import new_query
from headrace.messages.entries import Returned
from headrace.messages.sql import read_answer
from headrace.messages.wire import Usage
from headrace.store.records.tables import TABLES
from tests.support.journal import Journal

USAGE = Usage(100, 10, 5, 0.25)


def new_journal(name, **settings):
    return Journal(ids.new_run_id(name), **settings)


def worked(name, steps=1):
    """A completed run that called `bash` in each step before its last."""
    journal = new_journal(name)
    journal.submit(name, f"Do {name}.")
    for _ in range(steps):
        journal.reply(("bash", {"command": "true"}), usage=USAGE)
        journal.tell(Returned(journal.open_call, "output", exit_code=0))
    journal.reply(text="Done.", usage=USAGE)
    return journal


class Writer:
    """Stores the entries of journals that were made in memory."""

    def __init__(self, deployment):
        self._journal = deployment.journal
        self._seqs = {}

    async def write(self, entries):
        for entry in entries:
            if (entry.run, entry.seq) not in self._seqs:
                prev = self._seqs.get((entry.run, entry.prev), 0)
                stored = await self._journal.append(entry.run, entry.lane, entry.body, prev=prev, facts=entry.facts)
                self._seqs[entry.run, entry.seq] = stored.seq


class Records(Recorder):
    def __init__(self, deployment, folder, batch_entries):
        self.file = RecordsFile(folder, deployment.names.root)
        assert self.file.try_own()
        super().__init__(deployment, self.file, batch_entries)

    async def sql(self, text, *parameters, timeout_secs=30):
        return read_answer(await self.answer(new_query(text, parameters, timeout_secs)))

    async def rows(self, text, *parameters):
        return (await self.sql(text, *parameters)).rows

    async def everything(self):
        return {row.table: sorted(await self.rows(f"FROM {row.table}"), key=msgspec.json.encode) for row in TABLES}

    async def aclose(self):
        await self.file.close()


@asynccontextmanager
async def recording(deployment, folder, batch_entries=BATCH_ENTRIES):
    async with aclosing(Records(deployment, folder, batch_entries)) as records:
        yield records
