import asyncio
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AsyncExitStack, suppress

import psutil
import pytest

from headrace.actors import Options, serve
from headrace.actors.executor.claims import claim_folder
from headrace.actors.executor.folders import Folders
from headrace.actors.executor.link import Link
from headrace.actors.executor.specs import Specs
from headrace.bus.embedded import EmbeddedServer
from headrace.bus.reach import reach
from headrace.errors import SetupError, UsageError
from headrace.messages.sandbox import SandboxPolicy
from headrace.run.files import UNDONE
from headrace.run.workers import UNKNOWN
from headrace.sandbox_agents.wire import Command, Read
from headrace.testing import call


def test_no_key_reaches_a_command_and_the_toolchain_does(headrace_stack, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "sk-canary")
    monkeypatch.setenv("PATH", f"{sys.prefix}/bin:/usr/bin:/bin")
    command = "(env; cat /proc/*/environ) 2>&1 | grep -ac 'sk-c[a]nary'; python -c 'import sys; print(sys.prefix)'"
    stack = headrace_stack([call("bash", command=command), call("bash", command=1), "done"])
    stack.client.run("Look.")
    found, invalid = stack.model.requests[-1].texts("tool")
    assert found == f"0\n{sys.prefix}\n"
    assert "arguments are not valid" in invalid


@pytest.mark.asyncio
async def test_a_standby_takes_over_the_runs_of_its_data_folder(headrace_stack):
    script = [call("write_file", path="f", content="kept"), "one", call("read_file", path="f"), "two"]
    stack = headrace_stack(script, kinds=["supervisor", "model"])
    options = Options(data=stack.data, drain_secs=1)
    async with reach(EmbeddedServer(stack.data)) as connection, AsyncExitStack() as standby:
        async with serve(connection, options, ["executor"]):
            await standby.enter_async_context(serve(connection, options, ["executor"]))
            first = await asyncio.to_thread(stack.client.run, "Write.")
        await asyncio.to_thread(stack.client.run, "Read.", run_id=first.run_id)
    assert stack.model.requests[-1].texts("tool")[-1] == "kept"


def test_a_folder_is_locked_with_those_above_and_below_it(tmp_path):
    (folder := tmp_path / "a").joinpath("b").mkdir(parents=True)
    with claim_folder(folder):
        for other in (folder, folder / "b", tmp_path):
            with pytest.raises(UsageError, match="Another run"), claim_folder(other):
                pass
        assert list(folder.iterdir()) == [folder / "b"]


def test_nothing_writable_may_hold_the_data_folder(tmp_path):
    folders = Folders(tmp_path / "data")
    with pytest.raises(UsageError, match="keys and other runs"):
        Specs(SandboxPolicy(), folders, tmp_path)
    with pytest.raises(SetupError, match="keys and other runs"):
        Specs(SandboxPolicy(writable_roots=(str(tmp_path),)), folders, None)


def test_a_call_is_unknown_when_the_sandbox_process_dies_and_the_run_goes_on(headrace_stack):
    script = [call("bash", command="echo x | tee f >>~/n; sleep 300"), call("bash", command="ls; cat ~/n"), "done"]
    stack = headrace_stack(script)
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(stack.client.run, "Work.")
        while not (sleepers := [p for p in psutil.Process().children(recursive=True) if is_named(p, "sleep")]):
            assert not wait([running], timeout=0.02).done
        next(parent for parent in sleepers[0].parents() if parent.ppid() == os.getpid()).kill()
        assert running.result().state == "completed"
    lost, after = stack.model.requests[-1].texts("tool")
    assert lost == f"{UNKNOWN}\n\n{UNDONE}"
    assert after.startswith("x\n\n")


@pytest.mark.parametrize(("deaths", "result"), [(1, "kept"), (3, UNKNOWN)])
def test_a_read_is_made_again_when_the_sandbox_process_dies(headrace_stack, monkeypatch, deaths, result):
    perform, killed = Link.perform, []

    async def dying(link, run, spec, action, timeout_secs, show):
        if not isinstance(action, Read) or len(killed) == deaths:
            return await perform(link, run, spec, action, timeout_secs, show)
        await perform(link, run, spec, Command("true"), timeout_secs, show)
        # Stopped first, so that it dies with the request sent and not answered.
        killed.append(link.pid)
        os.kill(link.pid, signal.SIGSTOP)
        asyncio.get_running_loop().call_soon(os.kill, link.pid, signal.SIGKILL)
        return await perform(link, run, spec, action, timeout_secs, show)

    monkeypatch.setattr(Link, "perform", dying)
    stack = headrace_stack([call("write_file", path="f", content="kept"), call("read_file", path="f"), "done"])
    assert stack.client.run("Work.").state == "completed"
    assert (len(set(killed)), stack.model.requests[-1].texts("tool")[-1]) == (deaths, result)


def is_named(process, name):
    with suppress(psutil.Error):
        return process.name() == name
