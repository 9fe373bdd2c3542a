"""The rows are a function of the streams, whatever happens to the file or its process."""

import asyncio
import os
import random
import signal

import duckdb
import pytest

from headrace import subjects
from headrace.errors import SetupError
from headrace.messages.entries import Failed, Returned, Unknown
from headrace.store.records import wire
from tests.support.records import USAGE, new_journal, recording, worked

pytestmark = pytest.mark.asyncio


def wandering(name, chance):
    """A run of several turns that does anything, and stops anywhere."""
    journal = new_journal(name, approval={"require": ["py"]}, history=chance.random() < 0.5)
    journal.submit(name)
    for number in range(chance.randrange(30)):
        run, roll = journal.run, chance.random()
        if not run.turn or roll < 0.1:
            journal.submit(chance.choice([name, f"{name}-{number}"]))
        elif roll < 0.15:
            journal.cancel(run.turn.task.task_id)
        elif not run.calls:
            journal.answer(run.turn.waiting.requests[0], approved=roll < 0.6, text="So.")
        elif "model" not in run.calls[call := journal.open_call].lane:
            journal.tell(chance.choice([Returned(call, "ok"), Returned(call, "no", True, 1), Unknown(call)]))
        elif roll < 0.2:
            journal.tell(Failed(call, "model_error", "Down."))
        else:
            tools = ["bash", "read", "read", "py", "nonesuch", ("ask_human", {"question": "?"})]
            journal.reply(*chance.sample(tools, chance.randrange(4)), text="Text.", usage=USAGE)
    return journal


async def rebuilt(deployment, folder):
    async with recording(deployment, folder) as fresh:
        return await fresh.everything()


@pytest.mark.parametrize("seed", range(2))
async def test_rows_do_not_depend_on_batches_or_on_what_stays_in_memory(deployment, write, tmp_path, seed):
    chance = random.Random(seed)
    journals = [wandering(f"run-{seed}-{number}", chance) for number in range(12)]
    queues = [list(journal.entries) for journal in journals]
    async with recording(deployment, tmp_path / "stepwise", batch_entries=chance.randint(5, 15)) as records:
        while queues := [queue for queue in queues if queue]:
            await write([chance.choice(queues).pop(0)])
            if chance.random() < 0.06:
                await records.catch_up()
            if chance.random() < 0.03:
                records._ingest.rest()
        stepwise = await records.everything()
        totals = await records.rows("SELECT run_id, state, cost_usd, entries FROM runs ORDER BY 1")
    assert stepwise == await rebuilt(deployment, tmp_path / "at-once")
    assert all(stepwise[table] for table in ("turns", "steps", "tool_calls", "requests"))
    assert totals == sorted((j.run.id, j.run.state, j.run.spent.usage.cost_usd, len(j.entries)) for j in journals)


async def test_a_file_that_is_lost_damaged_or_of_another_release_is_rebuilt(records, write):
    await write(worked("a", steps=3).entries)
    expected, path = await records.everything(), records.file.path

    def of_another_release():
        with duckdb.connect(path) as connection:
            connection.execute("UPDATE recorder.progress SET stamp = 'other'; DELETE FROM steps")

    def overwritten_inside():
        content = bytearray(path.read_bytes())
        for offset in range(16 << 10, len(content), 4096):
            content[offset] ^= 0xFF
        path.write_bytes(content)

    path.unlink()  # While it is open.
    assert await records.everything() == expected
    assert path.exists()
    for harm in (lambda: path.write_text("Not DuckDB."), overwritten_inside, of_another_release):
        await records.rest()
        assert records.file.pid is None
        harm()
        assert await records.everything() == expected


async def test_a_file_that_another_program_has_open_is_left_alone(records, write):
    await write(worked("a").entries)
    await records.catch_up()
    await records.rest()
    with duckdb.connect(records.file.path, read_only=True), pytest.raises(SetupError, match="no other program"):
        await records.sql("FROM runs")
    assert await records.rows("SELECT count(*) FROM runs") == [(1,)]


@pytest.mark.parametrize("committed", [False, True])
async def test_a_death_in_the_middle_of_a_batch_changes_no_row(deployment, write, tmp_path, committed):
    await write(entry for name in "abc" for entry in worked(name, steps=3).entries)
    async with recording(deployment, tmp_path / "killed", batch_entries=10) as records:
        perform, commits = records.file.perform, []

        async def dying(operation, **options):
            commits.extend([operation] if isinstance(operation, wire.Commit) else [])
            if operation is not (commits[2:3] or [None])[0]:
                return await perform(operation, **options)
            answer = asyncio.ensure_future(perform(operation))
            await (answer if committed else asyncio.sleep(0))
            os.kill(records.file.pid, signal.SIGKILL)
            await asyncio.gather(answer, return_exceptions=True)
            return await perform(wire.GetCursors())  # Raises, like an answer that never came.

        records.file.perform = dying
        assert await records.everything() == await rebuilt(deployment, tmp_path / "whole")
        assert len(commits) > 3


async def test_an_unreadable_entry_stops_only_its_own_run(deployment, records, write, tmp_path):
    names, bus = deployment.names, deployment.bus
    entries = [b"\xff not JSON", b'{"v": 99, "body": {"type": "new"}}', b'{"v": 1, "blob": "lost"}']
    for number, data in enumerate(entries):
        journal = worked(f"bad-{number}")
        await write(journal.entries[:4])
        await bus.publish(names.entry(journal.run.id, subjects.CONTROL_LANE), data)
        await records.catch_up()
        await write(journal.entries[4:])
    await bus.publish(names.entries(0, "no-run", subjects.INBOX_LANE), b"{}")
    await write(worked("good").entries)
    found = await records.rows("SELECT state, steps, problem FROM runs ORDER BY title")
    assert [row[:2] for row in found] == [*[("unreadable", 1)] * 3, ("completed", 2)]
    for (_, _, problem), cause in zip(found, ["cannot be read", "Upgrade Headrace", "has no object"], strict=False):
        assert cause in problem
    assert await records.everything() == await rebuilt(deployment, tmp_path / "again")


async def test_the_file_follows_what_leaves_the_streams(deployment, records, write, tmp_path):
    names, bus = deployment.names, deployment.bus
    journals = [worked(f"run-{number}") for number in range(20)]
    await write(entry for journal in journals for entry in journal.entries)
    assert await records.rows("SELECT count(*) FROM runs") == [(20,)]
    pruned, torn, *others = (journal.run.id for journal in journals)

    for run, lane in ((pruned, ">"), (torn, subjects.INBOX_LANE)):
        await bus.api(f"STREAM.PURGE.{names.run_stream(names.shard(run))}", {"filter": names.entry(run, lane)})
    assert await records.rows("SELECT run_id FROM runs WHERE state != 'completed' OR run_id = ?", pruned) == [(torn,)]
    assert await records.everything() == await rebuilt(deployment, tmp_path / "pruned")

    shard = names.shard(others[0])
    config = (await bus.stream_info(names.run_stream(shard)))["config"]
    await bus.api(f"STREAM.DELETE.{names.run_stream(shard)}")
    await bus.create_stream(config)
    later = next(j for n in range(100) if names.shard((j := worked(f"later-{n}", steps=12)).run.id) == shard)
    await write(later.entries)
    left = {run for run in (torn, *others) if names.shard(run) != shard} | {later.run.id}
    assert {run for (run,) in await records.rows("SELECT run_id FROM runs")} == left
    assert await records.everything() == await rebuilt(deployment, tmp_path / "recreated")
