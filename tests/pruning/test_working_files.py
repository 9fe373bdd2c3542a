"""`[retention]`, and the command."""

import asyncio
import os

import pytest

from headrace import PrunedError, subjects
from headrace.actors import Options, serve
from headrace.actors.executor.folders import Folders
from headrace.actors.executor.holds import in_use
from headrace.actors.executor.tidying import tidy_folder
from headrace.agent.folder import load_agent
from headrace.bus.grants import ForbiddenError
from headrace.messages.wire import File
from headrace.testing import call
from headrace.undo.keeping import keeping
from tests.support import processes
from tests.support.disk import small_disk
from tests.support.hosting import NO_SANDBOX
from tests.support.keys import KeyedServer
from tests.support.pruning import hosted, prune_all
from tests.support.waiting import eventually, wait_for

WITH_SANDBOX = (*NO_SANDBOX, "executor")
AT_ONCE = "[retention]\ncompleted_secs = 0\n"


def commands(request):
    """A message is a command to run, or `ask`."""
    if request.messages[-1]["role"] == "tool":
        return "Done."
    text = request.texts("user")[-1]
    return call("ask_human", question="Well?") if text == "ask" else call("bash", command=text)


def kept(data):
    return {path.name for path in data.glob("[wpm]*/*")}


async def told(client, run, *, may_go):
    async def is_told():
        entry = await client.deployment.journal.last(run, subjects.FATE_LANE)
        return entry and bool(entry.body.at) == may_go

    await eventually(is_told)


@pytest.mark.asyncio
async def test_files_go_by_the_runs_state_and_come_back_for_a_later_turn(url, model, make_agent, tmp_path):
    model.script, data = commands, tmp_path / "data"
    agent = make_agent({"headrace.toml": AT_ONCE + "cancelled_secs = 3600\nretired_secs = 0\n"})
    async with hosted(url, model, agent, WITH_SANDBOX, data=data) as client:

        async def ran(command):
            await told(client, run := (await client.run(command, 30)).run_id, may_go=True)
            return run

        done = await ran("echo mine > note; mkdir __pycache__ closed; chmod 500 closed")
        waiting, edited, piped = await ran("touch a"), await ran("touch a"), await ran("mkfifo pipe")
        question = await client.run("ask", 30, run_id=waiting)
        await told(client, waiting, may_go=False)
        (data / "workspaces" / edited / "late").write_text("from a background job")
        async with in_use(Folders(data), done):
            await tidy_folder(client.deployment, data)
        assert done in kept(data)
        await tidy_folder(client.deployment, data)
        assert (kept(data), list((data / "trash").iterdir())) == ({waiting, edited, piped}, [])

        await client.run("cat note", 30, run_id=done)
        assert model.requests[-1].texts("tool")[-1].startswith("mine")
        await client.cancel(waiting)
        await told(client, waiting, may_go=True)
        await tidy_folder(client.deployment, data)
        assert (waiting in kept(data), (await client.result(question.task_id)).state) == (True, "cancelled")
        await client.retire(waiting)

        async def goes():
            await tidy_folder(client.deployment, data)
            return waiting not in kept(data)

        await eventually(goes)


@pytest.mark.asyncio
async def test_confined_keys_learn_of_releases_and_prunes_and_only_a_pruner_prunes(model, make_agent, tmp_path):
    model.script, first, second = commands, tmp_path / "first", tmp_path / "second"
    agent = load_agent(make_agent({"headrace.toml": AT_ONCE}), model=model.endpoint)
    with KeyedServer(tmp_path, "bridge-slack") as keyed:
        await asyncio.to_thread(keyed.provision, [], ["slack"])
        async with (
            keyed.client("up") as up,
            keyed.client("submitter") as submitter,
            keyed.client("pruner") as pruner,
            keyed.connection("executor-default") as executor,
            serve(up.connection, Options(agent=agent, drain_secs=0), NO_SANDBOX),
        ):
            await agent.publish(up.deployment)
            async with serve(executor, Options(data=first, drain_secs=0), ["executor"]):
                moved = await submitter.run("touch a", 30, files=[File("a.txt", "text/plain", b"text " * 9000)])
            async with serve(executor, Options(data=second, drain_secs=0), ["executor"]):
                await submitter.run("touch b", 30, run_id=moved.run_id)
                piped = await submitter.run("mkfifo pipe", 30)
            assert (kept(first), kept(second)) == ({moved.run_id}, {moved.run_id, piped.run_id})

            async def left(data, runs):
                return kept(data) == runs

            async with serve(executor, Options(data=first, drain_secs=0), ["executor"]):
                await eventually(lambda: left(first, set()))
            async with serve(executor, Options(data=second, drain_secs=0), ["executor"]):
                await eventually(lambda: left(second, {piped.run_id}))
                with pytest.raises(ForbiddenError, match=r"may not prune runs.*pruner"):
                    await up.prune(0)
                report = await prune_all(pruner)
                assert (len(report.runs), report.results, report.objects >= 3) == (2, 3, True)
                await eventually(lambda: left(second, set()))
            with pytest.raises(PrunedError):
                await submitter.wait(moved.task_id, 30)


def test_run_and_tail_end_although_a_release_follows_the_result(cli, model, make_agent, tmp_path):
    model.script = commands
    where = ("--data", tmp_path / "data", "--agent", make_agent({"headrace.toml": AT_ONCE}))
    result = cli.json("run", "touch a", "--model", "openai/scripted", *where)
    assert (result["state"], "Done." in cli("tail", result["run_id"], *where).stdout) == ("completed", True)


def test_the_command_needs_a_flag_and_never_touches_a_folder_worked_on_in_place(cli, model, make_agent, tmp_path):
    model.script, data, folder = commands, tmp_path / "data", tmp_path / "project"
    folder.mkdir()
    where = ("--data", data, "--agent", make_agent())
    own = cli.json("run", "touch a", "--model", "openai/scripted", *where)["run_id"]
    in_place = cli.json("run", "touch a", "--model", "openai/scripted", "--workspace", folder, *where)["run_id"]
    assert "such as 30d" in cli("prune", "--older-than", "30", *where, status=2).stderr
    assert "--yes" in cli("prune", "--older-than", "0", *where, status=2, input="y\n").stderr
    assert own in cli("prune", "--older-than", "0S", "--dry-run", *where).stdout
    with keeping(data) as undo:
        assert (kept(data), len(undo.records())) == ({own, in_place}, 1)

    report = cli.json("prune", "--older-than", "0", "--yes", *where)
    assert {run["run_id"] for run in report["runs"]} == {own, in_place}
    assert (kept(data), (folder / "a").exists()) == (set(), True)
    with keeping(data) as undo:
        assert undo.records() == []
    assert "was pruned" in cli("show", own, *where, status=2).stderr


def test_the_command_works_when_the_embedded_servers_disk_has_no_byte_left(cli, model, tmp_path, monkeypatch):
    model.script = commands
    with small_disk(tmp_path / "disk", 64 << 20) as disk:
        monkeypatch.setattr(processes, "COMMAND", [*disk.enter, *processes.COMMAND])
        cli.serve("up", "--data", disk.path, "--model", "openai/scripted")
        cli("submit", "head -c 3000000 /dev/urandom > big", "--wait", "--data", disk.path)
        wait_for(lambda: cli.json("prune", "--older-than", "0", "--dry-run", "--data", disk.path)["runs"])
        disk.fill()
        report = cli.json("prune", "--older-than", "0", "--grace", "0", "--yes", "--data", disk.path)
        assert (len(report["runs"]), report["size_bytes"] > 3_000_000, kept(disk.seen)) == (1, True, set())
        cli("submit", "true", "--wait", "--data", disk.path)


@pytest.mark.asyncio
async def test_a_setup_that_has_long_been_unused_leaves_the_cache(url, model, tmp_path):
    for name in ("old", "recent"):
        (tmp_path / "setups" / name / "build").mkdir(parents=True)
    os.utime(tmp_path / "setups/old", (0, 0))
    async with hosted(url, model) as client:
        await tidy_folder(client.deployment, tmp_path)
    assert [path.name for path in (tmp_path / "setups").iterdir()] == ["recent"]
