"""`headrace sql`, on real runs."""

import csv
import io
from datetime import datetime

import duckdb
import psutil
import pytest

from benchmarks.recorder import copy, own_server, real_run
from headrace.cli import sql_formats
from headrace.messages.sql import Rows
from headrace.testing import call
from tests.support.records import recording
from tests.support.waiting import is_gone, wait_for

FAMILY = """
    SELECT r.agent, r.state, r.input_tokens > 0 AS counted, r.parent_run_id IS NOT NULL AS child, list(c.tool) AS tools
    FROM runs r LEFT JOIN tool_calls c USING (run_id) GROUP BY ALL ORDER BY child
"""


def test_it_answers_with_no_recorder_through_one_and_after_its_death(cli, model, make_agent, server, tmp_path):
    agent = make_agent({"agents/kid/instructions.md": "Be brief."})
    model.script = lambda request: (
        call("kid", task="Child.") if "Child." not in request.texts("user")[0] and not request.step else "Done."
    )
    here = ("--nats", server.url, "--data", tmp_path / "here")
    cli("run", "Go.", "--agent", agent, "--model", "openai/scripted", *here)
    expected = [
        {"agent": "helper", "state": "completed", "counted": True, "child": False, "tools": ["kid"]},
        {"agent": "helper--kid", "state": "completed", "counted": True, "child": True, "tools": [None]},
    ]
    assert cli.json("sql", FAMILY, *here) == expected

    recorder = cli.serve("actor", "recorder", *here)
    process = psutil.Process(recorder.pid)
    assert not process.children()
    assert cli.json("sql", "-", "--nats", server.url, "--data", tmp_path / "far", input="\ufeff" + FAMILY) == expected
    assert not list(tmp_path.glob("far/**/*.duckdb"))
    assert not any("duckdb" in mapped.path for mapped in process.memory_maps())
    (child,) = process.children()
    recorder.kill()
    wait_for(lambda: is_gone(child.pid))

    query = "SELECT title, created_at FROM runs WHERE agent = $name"
    cli("sql", query, "--param", "name=helper--kid", "-o", tmp_path / "out.PARQUET", *here)
    ((title, created_at),) = duckdb.read_parquet(str(tmp_path / "out.PARQUET")).fetchall()
    assert (title, type(created_at)) == ("Child.", datetime)
    assert "read-only" in cli("sql", "DELETE FROM runs", *here, status=2).stderr


@pytest.mark.asyncio
async def test_a_recorder_killed_between_the_batches_of_a_rebuild_goes_on_to_the_same_rows(cli, tmp_path):
    async with own_server(tmp_path / "nats") as (client, _):
        await copy(client, await real_run(client, steps=10), range(400))
        url, data = client.connection.connected_url.geturl(), tmp_path / "killed"
        killed = cli.spawn("sql", "SELECT 1", "--nats", url, "--data", data)
        wait_for(lambda: killed.poll() is not None or any(p.stat().st_size > 1e5 for p in data.glob("*/*.wal")))
        killed.kill()
        killed.wait()
        assert cli.json("sql", "SELECT count(*) AS n FROM steps", "--nats", url, "--data", data) == [{"n": 4400}]
        async with recording(client.deployment, data) as resumed, recording(client.deployment, tmp_path) as fresh:
            assert await resumed.everything() == await fresh.everything()


def test_the_evidence_of_a_flaky_check_is_recorded(cli, model, make_agent):
    check = "sh check.sh"
    agent = make_agent(
        {
            "headrace.toml": f'[verification]\ntest = ["{check}"]\nignore = ["tried"]\n',
            "context/check.sh": "test -e tried || { touch tried; exit 1; }\n",
        }
    )
    model.script = [call("bash", command=check), call("bash", command=check), "It passes."]
    cli("run", "Go.", "--agent", agent, "--model", "openai/scripted")
    query = """
        SELECT verification, command, status, attempts, failures, flaky_versions
        FROM runs JOIN checks USING (run_id) JOIN flaky_checks USING (command)
    """
    printed = cli("sql", query, "--agent", agent, "--format", "csv").stdout
    assert printed.splitlines()[1:] == [f"fresh,{check},fresh,2,1,1"]


TEXTS = ["=1+1", " @x", "-2", "\t+a", "\x1b]0;title\x07", 'a,"b"\nc', "日本語"]
ROWS = Rows(("=text", "n"), ("VARCHAR", "BIGINT"), [(text, -number or None) for number, text in enumerate(TEXTS)])


def test_csv_has_no_formula_and_no_escape():
    assert list(csv.reader(io.StringIO(sql_formats.as_csv(ROWS)))) == [
        ["'=text", "n"],
        ["'=1+1", ""],
        ["' @x", "-1"],
        ["'-2", "-2"],
        ["'\t+a", "-3"],
        ["\\x1b]0;title\\x07", "-4"],
        ['a,"b"\nc', "-5"],
        ["日本語", "-6"],
    ]


def test_a_table_has_one_aligned_and_inert_line_for_each_row():
    assert sql_formats.as_table(ROWS).splitlines()[-3:] == [
        "\\x1b]0;title\\x07    -4",
        'a,"b"\\nc            -5',
        "日本語              -6",
    ]


def test_parquet_keeps_values_and_types_even_with_no_rows(tmp_path):
    path = tmp_path / "out.parquet"
    lists = Rows(("l", "s"), ("VARCHAR[]", "STRUCT(a INTEGER)"), [(["x"], {"a": 1})])
    for rows in (ROWS, lists, Rows(ROWS.columns, ROWS.types, [])):
        path.write_bytes(sql_formats.as_parquet(rows))
        read = duckdb.read_parquet(str(path))
        assert Rows(tuple(read.columns), tuple(map(str, read.types)), read.fetchall()) == rows
