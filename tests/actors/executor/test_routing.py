"""Several executors in one pool, each with a connection and a data folder of its own."""

import asyncio
import shutil
from contextlib import AsyncExitStack, asynccontextmanager

import msgspec
import pytest

from headrace import Client, ids
from headrace.actors import Options, serve
from headrace.actors.executor.capacity import MAX_WAITING, Capacity
from headrace.actors.intake import admit
from headrace.agent.folder import load_agent
from headrace.client.tasks import new_task
from headrace.messages.base import encode
from headrace.messages.config import Pools
from headrace.messages.entries import Placed, Returned, Unknown
from headrace.messages.presence import Offer, Verdict
from headrace.testing import call
from tests.support.hosting import hosted
from tests.support.waiting import eventually

pytestmark = pytest.mark.asyncio

HOLD = "touch ~/began; until [ -e ~/go ]; do sleep 0.02; done"


class Pool:
    def __init__(self, url, folder, client, stack):
        self.url, self.folder, self.client, self._stack = url, folder, client, stack
        self.members = {}

    async def join(self, name, **options):
        own = await self._stack.enter_async_context(AsyncExitStack())
        client = await own.enter_async_context(Client.connect(self.url))
        options = Options(name=name, data=self.folder / name, drain_secs=0, **options)
        self.members[name] = await own.enter_async_context(serve(client.connection, options, ["executor"])), own

    async def start(self, text="Go."):
        ticket = await self.client.submit(text)
        return ticket, await self.client.run_id(ticket)

    async def holder(self, run):
        """The executor on which the run has come to `HOLD`."""
        (began,) = await eventually(lambda: asyncio.to_thread(self._find, f"*/private/{run}/home/began"))
        return began.relative_to(self.folder).parts[0]

    def release(self, run):
        for home in self._find(f"*/private/{run}/home"):
            (home / "go").touch()

    async def bodies(self, run, kind):
        return [entry.body for entry in (await self.client.show(run)).entries if isinstance(entry.body, kind)]

    async def servers(self, run):
        assert not await self.bodies(run, Unknown)
        return {body.executor for body in await self.bodies(run, Placed)}

    async def stall(self, run):
        async def stalls():
            return (await self.client.show(run)).stalls

        return (await eventually(stalls))[0]

    def _find(self, pattern):
        return list(self.folder.glob(pattern))


@asynccontextmanager
async def pool_of(names, server, model, tmp_path, agent=None, **options):
    async with hosted(server.url, model, agent) as client, AsyncExitStack() as stack:
        pool = Pool(server.url, tmp_path, client, stack)
        for name in names:
            await pool.join(name, **options)
        yield pool


async def test_each_run_stays_with_one_executor_and_the_pool_has_two_consumers(server, model, tmp_path):
    reads = call("list_files") + call("list_files") + call("list_files")
    model.script = [reads, call("bash", command="echo 1 >> f"), reads, call("bash", command="cat f"), "Done."]
    async with pool_of("abc", server, model, tmp_path, capacity=2) as pool:
        results = await asyncio.gather(*(pool.client.run("Go.", 60) for _ in range(12)))
        homes = [await pool.servers(result.run_id) for result in results]
        consumers = await pool.client.connection.jetstream().consumers_info("HEADRACE_RUNS_0")
    assert all(len(home) == 1 for home in homes)
    assert len(set.union(*homes)) > 1
    assert len(list(tmp_path.glob("[abc]/workspaces/[0-9a-f]*/f"))) == 12
    assert {each.name for each in consumers if "executor" in each.name} == {
        "executor~default~any",
        "executor~default~home",
    }


async def test_a_run_says_what_it_waits_for_and_goes_to_the_first_executor_with_room(server, model, tmp_path):
    model.script = [call("bash", command=HOLD), "Done."]
    async with pool_of("", server, model, tmp_path) as pool:
        _, first = await pool.start()
        assert (await pool.stall(first)).problem == "No executor is up."
        await pool.join("a", capacity=1)
        await pool.holder(first)
        ticket, second = await pool.start()
        assert (await pool.stall(second)).problem == "No executor of the pool default has room for another run."
        (queue,) = [queue for queue in await pool.client.queues() if queue.name == "executor"]
        assert (queue.pool, queue.waiting + queue.taken) == ("default", 2)
        await pool.join("b", capacity=1)
        assert await pool.holder(second) == "b"
        pool.release(second)
        assert (await pool.client.wait(ticket, 60)).state == "completed"


async def test_a_run_waits_for_its_full_home_and_does_not_move(server, model, tmp_path):
    model.script = lambda request: "Done." if request.step % 2 else call("bash", command=request.texts("user")[-1])
    async with pool_of("a", server, model, tmp_path, capacity=1) as pool:
        offers = await pool.client.connection.subscribe("headrace.peer.>")
        run = (await pool.client.run("true", 60)).run_id
        await pool.client.run("true", 60, run_id=run)
        assert not offers.pending_msgs, "an executor that is alone passes nothing on"
        _, other = await pool.start(HOLD)
        await pool.holder(other)
        await pool.join("b")
        ticket = await pool.client.submit("true", run_id=run)
        assert "Its executor, a, is at its capacity of 1" in (await pool.stall(run)).problem
        pool.release(other)
        await pool.client.wait(ticket, 60)
        assert await pool.servers(run) == {"a"}


async def test_a_drain_lets_code_finish_its_calls_and_then_the_run_moves(server, model, make_agent, tmp_path):
    agent = make_agent({"headrace.toml": 'code_execution = "sandbox"'})
    code = f"tools.bash(command={HOLD!r})\ntools.write_file(path='f', content='kept')"
    model.script = [call("run_python", code=code), call("read_file", path="f"), "Done."]
    async with pool_of("ab", server, model, tmp_path, agent) as pool:
        ticket, run = await pool.start()
        home = await pool.holder(run)
        draining = asyncio.ensure_future(pool.members[home][0].drain(60))
        pool.release(run)
        await pool.client.wait(ticket, 60)
        await draining
        assert await pool.servers(run) == {"a", "b"}
        *before, last = await pool.bodies(run, Returned)
    assert [outcome.executor for outcome in before] == [home] * 3
    assert last.text == "kept"


async def test_a_call_survives_the_loss_of_its_lease_and_a_restart_of_the_server(server, model, tmp_path):
    model.script = [call("bash", command=HOLD), call("bash", command="true"), "Done."]
    async with pool_of("a", server, model, tmp_path, capacity=1) as pool:
        ticket, run = await pool.start()
        await pool.holder(run)
        await pool.join("b")
        connection, names = pool.client.connection, pool.client.deployment.names
        offers = await connection.subscribe(names.peer("default", "*"))
        # As after an election that lost its state, the consumer delivers again what is being worked on.
        await connection.jetstream().delete_consumer(names.run_stream(names.shard(run)), "executor~default~any")
        offered = asyncio.ensure_future(offers.next_msg(60))
        await pool.join("c")
        assert msgspec.json.decode((await offered).data, type=Offer).run == run
        server.kill()
        await asyncio.to_thread(server.start)
        pool.release(run)
        await pool.client.wait(ticket, 60)
        assert await pool.servers(run) == {"a"}


async def test_a_run_leaves_an_executor_that_has_lost_its_data_folder(server, model, tmp_path):
    model.script = [call("bash", command="echo kept >f"), "Done."]
    async with pool_of("a", server, model, tmp_path) as pool:
        run = (await pool.client.run("Go.", 30)).run_id
        shutil.rmtree(tmp_path / "a")
        (tmp_path / "a").mkdir()  # As when a disk is unmounted.
        replies = iter([call("bash", command="cat f"), "Done."])
        model.script = lambda _: next(replies)
        ticket = await pool.client.submit("Again.", run_id=run)
        assert "cannot be used" in (await pool.stall(run)).problem
        await pool.join("b")
        assert (await pool.client.wait(ticket, 30)).state == "completed"
    assert model.requests[-1].texts("tool")[-1].startswith("kept\n")


SHEET = "---\ndescription: Writes.\ntools: bash\n---\nWrite."


@pytest.mark.parametrize("workflow", ["pipeline", "parallel"])
async def test_stages_that_share_the_files_stay_together_and_lose_nothing(
    server, model, make_agent, tmp_path, workflow
):
    sheets = {f".headrace/agents/{name}.md": SHEET for name in "pqrs"}
    agent = make_agent({"headrace.toml": f"{workflow} = {list('pqrs')}", "context/log": "given\n", **sheets})
    model.script = [call("bash", command="echo x | tee -a ~/log >>log; cp ~/log home"), "Done."]
    async with pool_of("abc", server, model, tmp_path, agent) as pool:
        result = await pool.client.run("Go.", 60)
        assert result.state == "completed", result.error
        assert await pool.client.read_file(result.run_id, "log") == b"given\n" + b"x\n" * 4
        assert await pool.client.read_file(result.run_id, "home") == b"x\n" * 4


async def test_a_run_in_place_waits_for_its_own_executor(server, model, tmp_path, caplog):
    model.script = [call("bash", command="true"), "One.", call("bash", command="true"), "Two."]
    (project := tmp_path / "project").mkdir()
    revision = load_agent(None, model=model.endpoint).revision
    plan, first, second = revision.plan(revision.id, Pools(), str(project)), new_task("One."), new_task("Two.")
    run = ids.new_run_id(first.task_id)

    async def is_put_off():
        return "works in place" in caplog.text

    async with pool_of("a", server, model, tmp_path, workspace=project) as pool:
        await admit(pool.client.deployment, first, run, plan)
        await pool.client.wait(first.task_id, 60)
        await pool.join("b", lease_secs=1)
        await pool.members["a"][1].aclose()
        await admit(pool.client.deployment, second, run, plan)
        await eventually(is_put_off)
        await pool.join("a", workspace=project)
        assert (await pool.client.wait(second.task_id, 60)).response == "Two."
        assert await pool.servers(run) == {"a"}


async def test_an_offer_counts_only_for_the_pools_own_orders(server, model, tmp_path):
    run, sender = "0" * 20, "f" * 16
    order, ack = f"headrace.run.0.{run}.order.executor.default.home", "$JS.ACK.HEADRACE_RUNS_0.{}.1.1.1.1.0"
    async with pool_of("a", server, model, tmp_path) as pool:
        connection, names = pool.client.connection, pool.client.deployment.names
        (executor,) = [actor for actor in await pool.client.actors(1) if actor.kind == "executor"]
        verdicts = await connection.subscribe(names.peer("default", sender))
        await connection.publish(names.peer("default", executor.id), b"not JSON")
        for subject, reply in [
            (f"headrace.run.0.{run}.fact.client.all.control", ack.format("supervisor")),
            (order.replace("default", "other"), ack.format("executor~default~home")),
            (order, ack.format("supervisor")),
            (order, "headrace.tasks"),
        ]:
            offer = Offer(sender, run, subject, reply, msgspec.Raw(b"{}"))
            await connection.publish(names.peer("default", executor.id), encode(offer))
            assert msgspec.json.decode((await verdicts.next_msg(30)).data, type=Verdict) == Verdict(reply, False)


async def test_places_go_in_order_of_arrival_and_a_runs_calls_share_one():
    capacity = Capacity(1)
    assert await capacity.enter("a")
    waiting = [asyncio.ensure_future(capacity.enter(run)) for run in ["b", "c", "d", "c", *"e" * (MAX_WAITING - 4)]]
    await asyncio.sleep(0)
    assert (await capacity.enter("a"), await capacity.enter("f")) == (True, False)
    capacity.leave("a")
    capacity.leave("a")
    waiting[0].cancel()  # It has the place and does not know yet, so it must pass it on.
    assert await asyncio.gather(waiting[1], waiting[3]) == [True, True]
    capacity.turn_away()
    assert not any(await asyncio.gather(waiting[2], *waiting[4:]))
    assert (capacity.busy, capacity.has("c")) == (1, True)
