"""A run's files, whatever has become of the executor's copy."""

import asyncio
import shutil
from contextlib import asynccontextmanager

import pytest

from headrace.actors import KINDS
from headrace.actors.executor import copies
from headrace.messages.config import Pools
from headrace.run.files import SAVED_AGAIN, UNDONE
from headrace.run.workers import INTERRUPTED
from headrace.snapshots import layers
from headrace.testing import ScriptedModel, call
from tests.support.hosting import hosted
from tests.support.mcp import small
from tests.support.waiting import wait_for
from tests.support.workspaces import picture, stored_bytes

pytestmark = pytest.mark.asyncio

CACHE = "mkdir .venv; touch .venv/pyvenv.cfg"


class Session:
    """One run, whose model makes the calls that each turn is given."""

    def __init__(self, data):
        self.data, self.run, self.replies, self.client = data, None, [], None
        self.model = ScriptedModel(lambda _: self.replies.pop(0) if self.replies else "done")

    @property
    def workspace(self):
        return self.data / "workspaces" / self.run

    async def turn(self, *replies):
        self.replies += [call("bash", command=reply) if isinstance(reply, str) else reply for reply in replies]
        result = self.result = await self.client.run("Work.", run_id=self.run)
        assert result.state == "completed", result.error
        self.run = result.run_id
        return self.model.requests[-1].texts("tool")[-1]

    def lose_disk(self):
        for name in ("workspaces", "private"):
            shutil.rmtree(self.data / name / self.run)
        (self.data / "markers" / self.run).unlink()


@pytest.fixture
def session(server, tmp_path, make_agent):
    @asynccontextmanager
    async def start(files=()):
        work = Session(tmp_path / "data")
        with work.model:
            async with hosted(server.url, work.model, make_agent(files), KINDS, data=work.data) as work.client:
                yield work

    return start


async def test_an_edit_among_5000_files_stores_about_that_file_and_no_change_stores_nothing(session):
    async with session() as work:

        async def added(*replies):
            before = await stored_bytes(work.client.deployment)
            await work.turn(*replies)
            return await stored_bytes(work.client.deployment) - before

        assert await added("true") == 0
        await added('for n in $(seq 5000); do printf "line $n\\n%3990s\\n" $n >f$n; done')
        assert 4000 < await added(call("edit_file", path="f2500", old="line", new="LINE")) < 5000
        assert await added("cat f* | wc -l; touch f1; cp f2 t; mv t f2", call("read_file", path="f3")) == 0


async def test_with_no_copy_the_files_come_back_and_the_model_hears_what_did_not(session):
    async with session({"context/given": "seed"}) as work:
        await work.turn(f"git init -q; git add .; git commit -qm one; mkdir empty; touch ~/mine; {CACHE}")
        shutil.rmtree(work.workspace / ".venv")
        before = picture(work.workspace)
        work.lose_disk()
        told = await work.turn(call("read_file", path="given"))
        assert picture(work.workspace) == before
        assert told.startswith("seed\n\n[The workspace was restored")
        assert all(part in told for part in ("'.venv': it is a cache", "Background jobs", "home folder"))
        assert await work.turn("git log --format=%s; ls ~") == "one\n"


async def test_a_copy_from_an_earlier_stay_or_a_backup_is_brought_up_to_date(session, tmp_path):
    async with session() as work:
        await work.turn(f"echo 1 >f; echo 1 >old; {CACHE}")
        shutil.copytree(work.data, tmp_path / "earlier", symlinks=True)
        for moved in (False, True):
            if moved:
                work.lose_disk()
            await work.turn("echo 2 >f; rm -f old")
            work.lose_disk()
            for name in ("workspaces", "private", "markers"):
                shutil.copytree(tmp_path / "earlier" / name, work.data / name, symlinks=True, dirs_exist_ok=True)
            assert (await work.turn("ls -A; cat f")).startswith("f\n2\n\n\n[The workspace was restored")


async def test_after_a_reboot_what_the_disk_lost_is_put_back(session, monkeypatch):
    async with session() as work:
        await work.turn(f"echo whole >f; {CACHE}")
        (work.workspace / "f").write_bytes(bytes(6))
        monkeypatch.setattr(copies, "_boot", lambda: "another")
        told = await work.turn("cat f; ls -A")
        assert told.startswith("whole\n.venv\nf\n")
        assert "may be incomplete:\n- '.venv'" in told


async def test_a_cancelled_call_is_undone_and_background_jobs_end(session):
    async with session() as work:
        await work.turn("echo 1 >f; (exec sleep 301) &>/dev/null &")
        work.replies.append(call("bash", command="echo 2 >f; touch half; sleep 300"))
        ticket = await work.client.submit("Work.", run_id=work.run)
        await asyncio.to_thread(wait_for, (work.workspace / "half").exists)
        await work.client.cancel(work.run)
        await work.client.wait(ticket)
        told = await work.turn("ls; cat f; cat /proc/[0-9]*/cmdline | grep -ac 'sleep.30[1]'")
        assert work.model.requests[-1].texts("tool")[-2] == f"{INTERRUPTED}\n\n{UNDONE}"
        assert told.startswith("f\n1\n0\n")


async def test_parallel_reads_and_hooks_share_one_restore_and_each_hook_s_change_is_kept(session):
    hook = '[[hooks]]\nname = "{0}"\nevent = "PostBash"\naction = {{ type = "shell", command = "echo x >>{0}" }}\n'
    async with session({"headrace.toml": "".join(map(hook.format, "abc"))}) as work:
        await work.turn("true")
        work.lose_disk()
        await work.turn(sum((call("read_file", path=name) for name in "bc"), call("read_file", path="a")))
        told = work.model.requests[-1].texts("tool")[-3:]
        assert [text[:2] for text in told] == ["x\n"] * 3
        assert "".join(told).count("was restored") == 1


async def test_what_code_and_its_nested_calls_write_is_kept(session):
    code = "open('a', 'w').write('1')\ntools.write_file(path='b', content='2')\nopen('c', 'w').write('3')"
    async with session({"headrace.toml": "code_execution = 'sandbox'"}) as work:
        await work.turn(call("run_python", code=code))
        work.lose_disk()
        assert (await work.turn("cat a b c")).startswith("123")


async def test_a_child_that_shares_the_workspace_hands_its_snapshot_up(session):
    sheet = "---\ndescription: Writes.\ntools: bash\n---\nWrite."
    async with session({".headrace/agents/writer.md": sheet}) as work:
        await work.turn("echo parent >f")
        work.lose_disk()
        work.replies += [call("writer", task="Add."), call("bash", command="echo child >>f"), "added"]
        assert "was restored" in await work.turn()
        assert (await work.client.show(work.run)).children
        assert await work.client.read_file(work.run, "f") == b"parent\nchild\n"
        assert await work.turn("cat f") == "parent\nchild\n"


async def test_an_mcp_server_that_a_restore_ends_is_started_again_for_the_very_call(session):
    async with session({"headrace.toml": small()}) as work:
        await work.turn("touch f")
        script = work.model.script

        def losing(request):
            if work.replies:
                work.lose_disk()
            return script(request)

        work.model.script = losing
        assert "\nback\n" in await work.turn(call("mcp__small__echo", said="back"))


async def test_a_run_takes_its_files_along_when_its_agent_changes_pools(session, server, make_agent, tmp_path):
    async with session() as work:
        await work.turn("echo 1 >f")
        moved = make_agent({"headrace.toml": '[pools]\nexecutor = "other"'})
        options = {"data": tmp_path / "other", "pools": Pools(executor="other")}
        async with hosted(server.url, work.model, moved, ["executor"], **options):
            assert (await work.turn("cat f; echo 2 >>f")).startswith("1\n")
        await work.client.deployment.bus.api("STREAM.PURGE.OBJ_HEADRACE_FILES_default")
        assert await work.client.read_file(work.run, "f") == b"1\n2\n"


async def test_past_the_limit_the_run_goes_on_and_is_told_what_is_at_stake(session, monkeypatch):
    monkeypatch.setattr(layers, "MAX_BYTES", 1 << 20)
    big = "head -c 2000000 /dev/zero >big"
    async with session() as work:
        await work.turn("echo 1 >f")
        assert "cannot be saved: its files have more than 1 MiB" in await work.turn(big)
        assert await work.turn("ls") == "big\nf\n"
        assert work.result.unsaved == "its files have more than 1 MiB"
        assert (await work.turn("rm big")).endswith(SAVED_AGAIN)
        assert work.result.unsaved is None
        await work.turn(f"{big}; echo 2 >f")
        work.lose_disk()
        told = await work.turn("cat f")
        assert told.startswith("1\n")
        assert "latest changes had no snapshot, and are lost" in told
