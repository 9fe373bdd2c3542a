"""What a query may do, and how it travels."""

import asyncio
from datetime import UTC, datetime

import pytest

from headrace import Client
from headrace.actors import Options, serve
from headrace.actors.recorder import recorder
from headrace.actors.recorder.file import RecordsFile
from headrace.errors import SetupError, UsageError
from tests.support.records import worked
from tests.support.waiting import eventually

pytestmark = pytest.mark.asyncio


async def test_a_query_can_only_read_the_records(records, write, tmp_path):
    await write(worked("a").entries)
    before = await records.everything()
    (own := tmp_path / "own.csv").write_text("a\n1\n")
    made = tmp_path / "made"
    refused = {
        "read-only": [
            "DELETE FROM runs",
            "DROP VIEW daily_cost",
            "CREATE TEMP TABLE t AS SELECT 1",
            "WITH gone AS (DELETE FROM runs RETURNING *) FROM gone",
            "SELECT 1; DELETE FROM runs",
            "SELECT 1; SELECT 2",
            "EXPLAIN ANALYZE DELETE FROM runs",
            f"COPY runs TO '{made}'",
            f"EXPORT DATABASE '{made}'",
            f"ATTACH '{made}'",
            "SET memory_limit = '9GB'",
            "PRAGMA enable_profiling",
            "LOAD json",
            "CHECKPOINT",
            "-- nothing",
        ],
        "cannot use": [
            f"FROM '{own}'",
            f"FROM read_text('{own}')",
            f"SELECT (SELECT count(*) FROM main.GLOB('{tmp_path}/*'))",
            f"DESCRIBE FROM read_blob('{records.file.path}')",
            "FROM query('SELECT 1')",
            "FROM enable_logging(storage = 'stdout')",
        ],
        "cannot be parsed": ["SELEC 1", "SELECT 1) UNION (SELECT 2"],
        "nonesuch": ["SELECT nonesuch FROM runs", "FROM nonesuch"],
        "NUL": ["SELECT 1\0; SELECT 2"],
        "parameter": ["SELECT ?"],
        "IO Error: chosen": ["SELECT error('IO Error: chosen')"],
    }
    pid = records.file.pid
    for cause, queries in refused.items():
        for query in queries:
            with pytest.raises(UsageError, match=cause):
                await records.sql(query)
    assert not made.exists()
    assert records.file.pid == pid
    assert await records.everything() == before
    assert await records.rows("SELECT current_setting('enable_external_access'), 'é;' ; -- So.") == [(False, "é;")]
    assert ("runs",) in await records.rows("SHOW TABLES;")


async def test_a_query_past_a_limit_is_refused_and_the_next_is_answered(records):
    with pytest.raises(UsageError, match=r"more than 0\.1 s"):
        await records.sql("SELECT sum(hash(range)) FROM range(1e12::BIGINT)", timeout_secs=0.1)
    limits = {
        "1,000,000 rows": "SELECT 1 FROM range(1e12::BIGINT)",
        "64 MiB": "SELECT repeat('x', 10000) FROM range(10000)",
        "of memory": "SELECT len(range(1e9::BIGINT))",
        "262,144": "SELECT 1" + " " * 300_000,
    }
    for limit, query in limits.items():
        with pytest.raises(UsageError, match=limit):
            await records.sql(query)
    assert await records.rows("SELECT 1") == [(1,)]


async def test_values_and_parameters_cross_the_bus_whole(server, write, tmp_path):
    async with Client.connect(server.url) as host, Client.connect(server.url) as client:
        with pytest.raises(SetupError, match="No recorder is up"):
            await client.sql("SELECT 1")
        async with serve(host.connection, Options(data=tmp_path / "data"), ["recorder"]):
            await host.connection.flush()
            assert not list(tmp_path.glob("data/**/*.duckdb"))

            async def stored_then_asked(name):
                await write(worked(name).entries)
                return (await client.sql("SELECT state FROM runs WHERE title = ?", [f"Do {name}."])).rows

            names = [f"{number}'; DROP TABLE runs; --" for number in range(8)]
            assert await asyncio.gather(*map(stored_then_asked, names)) == [[("completed",)]] * 8

            found = await client.sql(
                "SELECT $at::TIMESTAMPTZ AS a, 'b' IN $list AS a, 'nan'::DOUBLE, 'NaN', (1::HUGEINT << 70), {k: [1]}",
                {"at": datetime(2027, 1, 2, 3, tzinfo=UTC), "list": ["a", "b"]},
            )
            assert found.rows == [("2027-01-02T03:00:00.000Z", True, None, "NaN", 1 << 70, {"k": [1]})]
            assert len(set(found.columns)) == 6
            large = await client.sql("SELECT range, repeat('é', 100) FROM range(30000) ORDER BY 1 DESC")
            assert large.rows == [(number, "é" * 100) for number in reversed(range(30_000))]
            with pytest.raises(UsageError, match="not valid"):
                await client.sql("SELECT ?", [object()])


async def test_a_second_recorder_on_a_folder_stands_by_and_takes_over(server, write, tmp_path):
    await write(worked("a").entries)
    reader = RecordsFile(tmp_path, "headrace")
    assert reader.try_own()
    async with Client.connect(server.url) as client, serve(client.connection, Options(data=tmp_path), ["recorder"]):

        async def answered():
            try:
                return (await client.sql("SELECT title FROM runs")).rows
            except SetupError:
                return None

        assert await answered() is None
        await reader.close()
        assert await eventually(answered) == [("Do a.",)]


async def test_it_records_with_no_query_and_then_lets_duckdb_go(records, write, monkeypatch):
    for name in ("_LOOK_SECS", "_LAG_SECS", "_IDLE_SECS"):
        monkeypatch.setattr(recorder, name, 0.01)
    await write(worked("a").entries)
    keeping_up = asyncio.create_task(records.keep_up({}))

    async def rested():
        return not (await records._ingest.backlog() or records.file.pid)

    try:
        await eventually(rested)
    finally:
        keeping_up.cancel()
    assert records.file.path.exists()
