"""Schedulers on a real server, with real runs."""

import asyncio
import re
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

from headrace import Agent, Client, Dispatch, Schedule
from headrace.actors import Options, serve
from headrace.actors.scheduler.actor import running
from headrace.errors import SetupError, UsageError
from headrace.messages.entries import Reported
from headrace.messages.schedules import PREPARE_SECS
from headrace.testing import Raw, call
from tests.support.hosting import hosted
from tests.support.waiting import eventually

pytestmark = pytest.mark.asyncio

HOUR, DAY = 3600, 86400
OPS = "slack:C1"
KINDS = ("supervisor", "model", "scheduler")
THIS_HOUR = time.time() // HOUR


def daily(name="nightly", hours=6, **settings):
    """A schedule, and its first due time, which is hours away."""
    due = (THIS_HOUR + hours) * HOUR
    cron = f"0 {datetime.fromtimestamp(due, UTC).hour} * * *"
    return Schedule(name, cron, **{"prompt": None if "prepare" in settings else "Check."} | settings), due


async def test_three_schedulers_fire_each_time_once(world):
    schedule, due = daily(destination=OPS)
    await world.host(await world.publish(schedule))
    async with world.schedulers(3):
        for day in range(2):
            world.go_to(due + day * DAY)
            firings = await world.history("nightly", *["completed"] * (day + 1))
    assert [firing.due for firing in firings] == [due, due + DAY]
    assert len(await world.client.runs()) == len(world.model.requests) == 2
    result = await world.client.wait(firings[0].task_ids[0])
    assert (result.reply_to, (result.run_id,)) == (OPS, firings[0].run_ids)
    assert result.metadata == {"schedule": "nightly", "firing": firings[0].id}
    assert datetime.fromtimestamp(due, UTC).isoformat() in str(world.model.requests[0].messages)
    (info,) = await world.client.schedules(next_times=2)
    assert (info.next_times, info.last) == ([due + 2 * DAY, due + 3 * DAY], firings[1])


async def test_a_minute_of_downtime_is_caught_up_and_eleven_hours_are_told_as_a_miss(world, caplog):
    schedule, due = daily(destination=OPS)
    await world.host(await world.publish(schedule))
    world.go_to(due + 60)
    async with world.schedulers(2):
        await world.history("nightly", "completed")
    world.go_to(due + DAY + 11 * HOUR)
    async with world.schedulers(2):
        await world.history("nightly", "completed", "missed")
        (notice,) = await world.notices(1)
    assert re.match(r"Schedule nightly of helper: the firing of .* UTC was missed. No scheduler was up", notice)
    assert notice in caplog.text
    assert len(await world.client.runs()) == 1


async def test_a_scheduler_that_dies_at_any_write_loses_nothing_and_doubles_nothing(world):
    """Each life ends right after its first write that changes anything, before it learns the answer."""
    schedule, due = daily(prepare=lambda occasion: ["One.", "Two."], destination=OPS)
    await world.host(await world.publish(schedule))
    world.go_to(due + DAY)
    lives, written = 0, set()
    while not await is_over(world):
        async with Client.connect(world.url, root=world.names.root) as client:
            bus, dead = client.deployment.bus, asyncio.Event()

            async def dying(subject, data, headers=None, ask=bus._ask, dead=dead):
                answer = await ask(subject, data, headers)
                if headers and (mark := (subject, *headers.values())) not in written:
                    written.add(mark)
                    dead.set()
                    await asyncio.Future()
                return answer

            bus._ask = dying
            async with running(client.deployment, world.clock):
                await asyncio.wait_for(dead.wait(), 40)
        lives += 1
    assert lives >= 7
    await world.history("nightly", "missed", "completed")
    assert len(await world.notices(1)) == 1
    assert sorted(request.texts("user")[-1][-4:] for request in world.model.requests) == ["One.", "Two."]


async def is_over(world):
    (info,) = await world.client.schedules()
    return info.last and info.last.state == "completed"


async def test_a_waiting_run_blocks_the_next_firing_only_until_its_request_expires(world):
    world.model.script = [call("request_approval", action="Ship."), "Gave up."]
    patient, hasty = (
        Schedule("patient", prompt="Go.", destination=OPS),
        Schedule("hasty", prompt="Go.", expire_secs=0.1),
    )
    await world.host(await world.publish(patient, hasty))
    async with world.schedulers(2):
        first = await world.client.trigger("patient", wait_secs=40)
        (request,) = (await world.client.wait(first.task_ids[0])).requests
        assert 11.9 * HOUR < request.expires_at - first.due < 12.1 * HOUR
        await world.history("patient", "waiting")
        second = await world.client.trigger("patient", wait_secs=40)
        assert (second.state, second.detail) == (
            "skipped",
            f"The firing {first.id} is still waiting, in run {first.run_ids[0]}.",
        )
        assert second.detail in (await world.notices(1))[0]
        await world.client.cancel(first.run_ids[0])
        await world.history("patient", "cancelled", "skipped")
        for number in (1, 2):
            await world.client.trigger("hasty")
            await world.history("hasty", *["completed"] * number)


async def test_a_childs_request_expires_too_and_a_task_cannot_lengthen_the_agents_wait(world):
    def script(request):
        return call("kid", task="Ask.") if "Go." in request.texts("user")[-1] else call("ask_human", question="Which?")

    world.model.script = script
    schedules = Schedule("short", prompt="Go.", expire_secs=600), Schedule("long", prompt="Go.", expire_secs=DAY)
    await world.host(await world.publish(*schedules, agents=[Agent(name="kid")], approval={"expire_secs": HOUR}))
    async with world.schedulers():
        for name, secs in (("short", 600), ("long", HOUR)):
            firing = await world.client.trigger(name, wait_secs=40)
            (request,) = (await world.client.wait(firing.task_ids[0])).requests
            assert secs <= request.expires_at - firing.due < secs + 100


@pytest.mark.parametrize("through_child", [False, True])
async def test_a_model_that_asks_again_after_an_expiry_waits_no_more(world, through_child):
    def script(request):
        is_top = "Go." in request.texts("user")[-1]
        if request.step == (3 if is_top else 1):
            return "Gave up."
        return call("kid", task="Ask.") if is_top and through_child else call("request_approval", action="Ship.")

    world.model.script = script
    await world.host(await world.publish(Schedule("s", prompt="Go.", expire_secs=0.2), agents=[Agent(name="kid")]))
    async with world.schedulers():
        await world.client.trigger("s")
        (firing,) = await world.history("s", "completed")
    entries = [event.body async for event in world.client.activity(firing.run_ids[0], follow=False)]
    assert [body.result.state for body in entries if isinstance(body, Reported)] == ["waiting", "completed"]
    assert sum("Nobody answered" in str(request.messages[-1]) for request in world.model.requests) == 3


async def test_no_submitter_can_use_up_the_id_of_a_firings_task(world):
    """Nothing that is known beforehand decides it: the same firing, decided anew, gets another."""
    schedule, due = daily()
    task_ids = set()
    for _ in range(2):
        await world.publish(schedule)
        world.go_to(due)
        async with world.schedulers():
            task_ids.update((await world.history("nightly", "running"))[0].task_ids)
        await world.bus.api(f"STREAM.PURGE.{world.names.schedule_stream}")
    assert len(task_ids) == 2


async def test_a_clock_that_was_ahead_does_not_stop_a_schedule_in_silence(world, caplog):
    schedule, due = daily()
    await world.publish(schedule)
    world.go_to(due + 30 * DAY + 2 * HOUR)
    async with world.schedulers():
        await world.history("nightly", "missed")
    world.ahead = 0
    async with world.schedulers():
        await eventually(lambda: asyncio.sleep(0, "whose clock was ahead" in caplog.text))
    assert (await world.client.schedules())[0].next_times[0] == due + 31 * DAY


async def test_a_prune_takes_the_records_of_old_firings_that_are_over(world, monkeypatch):
    world.model.script = lambda request: call("ask_human", question="Which?")
    await world.host(await world.publish(Schedule("s", prepare=lambda occasion: occasion.data)))
    async with world.schedulers():
        await world.client.trigger("s")
        await world.history("s", "completed")
        waiting = await world.client.trigger("s", data="Go.")
        await world.history("s", "completed", "waiting")
    unseen = await world.client.trigger("s", wait_secs=0)
    assert (await world.client.prune(0)).schedule_records == 0
    monkeypatch.setattr("headrace.pruning.records.REDELIVERY_SECS", 0)
    assert (await world.client.prune(0)).schedule_records == 3
    left = await world.bus.subject_counts(world.names.schedule_stream, ">")
    assert sorted(each.rpartition(".")[2] for each in left) == sorted(["ledger", unseen.id, *[waiting.id] * 3])
    await world.history("s", "completed", "waiting", "pending")


async def test_a_failed_run_and_a_withdrawn_task_end_their_firings(world, caplog):
    world.model.script = lambda request: Raw('{"error": {"message": "No such model."}}', 400, {})
    agent = await world.publish(Schedule("s", prompt="Go."))
    async with world.schedulers():
        await world.client.trigger("s", wait_secs=40)
        await world.bus.api(f"STREAM.PURGE.{world.names.task_stream}")
        await world.history("s", "failed")
        await world.host(agent)
        await world.client.trigger("s")
        lost, failed = await world.history("s", "failed", "failed")
        await eventually(lambda: asyncio.sleep(0, failed.detail in caplog.text))
    assert "withdrawn" in lost.detail
    assert "No such model" in failed.detail


async def test_a_run_that_was_pruned_before_a_scheduler_saw_it_end_blocks_nothing(world):
    agent = await world.publish(Schedule("s", prompt="Go."))
    async with world.schedulers():
        firing = await world.client.trigger("s", wait_secs=40)
    await world.host(agent)
    await world.client.wait(firing.task_ids[0])

    async def pruned():
        await world.client.prune(0, grace_secs=0)
        return await world.client.deployment.journal.pruned(firing.run_ids[0])

    await eventually(pruned)
    async with world.schedulers():
        await world.client.trigger("s")
        assert "is gone" in (await world.history("s", "failed", "completed"))[0].detail


async def test_a_scheduler_outlasts_a_restart_of_the_server(server, model):
    model.script = ["Done."]
    async with hosted(server.url, model, Agent(schedules=[Schedule("s", prompt="Go.")]), KINDS) as client:
        await client.wait((await client.trigger("s", wait_secs=40)).task_ids[0])
        server.kill()
        server.start()
        firing = await client.trigger("s", wait_secs=40)
        assert (await client.wait(firing.task_ids[0])).response == "Done."


async def test_schedules_follow_the_revision_also_while_no_scheduler_is_up(world):
    """Each is due at the same minute, which for the schedulers has just passed."""
    last = time.time() // 60 * 60
    past = Schedule("past", at=datetime.fromtimestamp(last, UTC), prompt="Go.")
    minute = datetime.fromtimestamp(last, UTC)
    new = Schedule("new", f"{minute.minute} {minute.hour} * * *", prompt="Go.")
    (edited, due), (old, _), (back, _) = daily("edited"), daily("old"), daily("back")
    moved, paused = daily("moved")[0], daily("paused", paused=True)[0]
    await world.publish(edited, old, moved, back)
    changed = daily("edited", prompt="Edited.")[0], daily("renamed")[0], daily("moved", 9)[0], paused, new, past
    await world.publish(*changed, back)
    await world.publish(*changed)
    await world.host(await world.client.rollback() and await world.publish(*changed, back))
    world.go_to(due + 5)
    async with world.schedulers():
        for name in ("edited", "renamed", "back"):
            await world.history(name, "completed")
        await world.history("past", "missed")
        await world.publish(*changed)
        await world.client.rollback()
        for name in ("back", "moved", "paused", "new"):  # A trigger is decided after all that the clock has to say.
            await world.client.trigger(name, wait_secs=40)
            causes = [firing.cause for firing in await world.client.firings(name)]
            assert sorted(causes) == (["clock", "manual"] if name == "back" else ["manual"])
    assert any("Edited." in request.texts("user")[-1] for request in world.model.requests)
    with pytest.raises(UsageError, match="There is no schedule 'old'"):
        await world.client.firings("old")


async def test_with_the_clock_off_only_triggers_fire_and_each_id_once(world):
    schedule, due = daily()
    await world.host(await world.publish(schedule, schedule_clock=False))
    stored = await world.client.trigger("Nightly", trigger_id="build 7", data={"build": 7}, principal="ci", wait_secs=0)
    assert await world.client.firings("nightly") == [stored]
    async with world.schedulers(2):
        (done,) = await world.history("nightly", "completed")
        assert await world.client.trigger("nightly", trigger_id="build 7", data={"build": 7}, principal="ci") == done
        for other in ({"data": {"build": 8}, "principal": "ci"}, {"data": {"build": 7}}):
            with pytest.raises(UsageError, match="other data or another principal"):
                await world.client.trigger("nightly", trigger_id="build 7", **other)
    world.go_to(due)
    async with world.schedulers():
        await world.client.trigger("nightly", wait_secs=40)
    assert [firing.cause for firing in await world.client.firings("nightly")] == ["manual", "manual"]
    assert (stored.state, done.id, done.principal) == ("pending", stored.id, "ci")
    assert re.search(r'"build": ?7', world.model.requests[0].texts("user")[-1])
    (info,) = await world.client.schedules()
    assert (info.clock, info.next_times) == (False, [])


async def test_a_removed_schedule_finishes_its_firing_and_keeps_its_history(world):
    agent = await world.publish(Schedule("s", prompt="Go."))
    async with world.schedulers():
        await world.client.trigger("s", wait_secs=40)
    await world.client.trigger("s", wait_secs=0)
    await world.publish()
    await world.host(agent)
    async with world.schedulers():
        await world.history("s", "completed", "missed")
    with pytest.raises(UsageError, match="There is no schedule"):
        await world.client.trigger("s")


async def test_prepare_runs_once_in_a_host_and_its_mistakes_are_told(world):
    seen = []
    returns = {
        "two": ["One.", Dispatch("Two.", destination="slack:C2", metadata={"ticket": 2})],
        "none": None,
        "wrong": 7,
        "empty": ["Fine.", " "],
        "nowhere": Dispatch("Go.", destination="nowhere"),
        "many": ["Go."] * 65,
    }

    def prepare(occasion):
        seen.append(occasion)
        return returns[occasion.data]

    schedule = Schedule("s", prepare=prepare, destination=OPS, timezone="Asia/Tokyo", overlap="allow")
    await world.host(await world.publish(schedule, runtime_context="database"))
    async with world.schedulers(3):
        for data in (*returns, "raises"):
            await world.client.trigger("s", data=data, wait_secs=40)
        two, none, *failed = await world.history("s", *["completed"] * 2, *["failed"] * 5)
        notices = await world.notices(5)
    assert [occasion.data for occasion in seen] == [*returns, "raises"]
    assert (seen[0].id, seen[0].runtime_context, seen[0].due.tzname()) == (two.id, "database", "JST")
    results = [await world.client.wait(task_id) for task_id in two.task_ids]
    assert [(each.reply_to, each.metadata.get("ticket")) for each in results] == [(OPS, None), ("slack:C2", 2)]
    assert (none.task_ids, len(await world.client.runs())) == ((), 2)
    causes = ("returned a int", "not empty", "not a destination", "limit is 64", "KeyError: 'raises'")
    for firing, notice, cause in zip(failed, notices, causes, strict=True):
        assert cause in firing.detail
        assert notice.endswith(firing.detail)


async def test_a_firing_that_no_host_prepares_fails_aloud(world):
    await world.publish(Schedule("s", prepare=lambda occasion: "Go.", destination=OPS))
    async with world.schedulers():
        await world.client.trigger("s", wait_secs=0)
        await world.history("s", "preparing")
        orders = world.names.schedule("helper", "s", "prepare.>")
        await eventually(lambda: world.bus.last(world.names.schedule_stream, orders))
        world.ahead += PREPARE_SECS + 1
        assert "has no host" in (await world.notices(1))[0]
    info = await world.bus.stream_info(world.names.schedule_stream, ">")
    page = (Path(__file__).parents[2] / "subjects.md").read_text().partition("## Schedules")[2].partition("\n## ")[0]
    assert {subject.split(".")[4] for subject in info["state"]["subjects"]} == set(re.findall(r"(?m)^\| `(\w+)", page))


async def test_a_bridge_that_never_ran_stops_no_work_and_shows_in_the_history(world):
    schedules = [
        Schedule(name, prompt="Go.", destination="telegram:1", at=at)
        for name, at in [("s", None), ("past", datetime.now(UTC))]
    ]
    await world.host(await world.publish(*schedules, bridges={"telegram": {"post_to": ["1"]}}))
    async with world.schedulers():
        await world.client.trigger("s")
        assert "No bridge named telegram" in (await world.history("s", "completed"))[0].detail

        async def noted():
            return [each for each in await world.client.firings("past") if "telegram:1 was not told" in each.detail]

        await eventually(noted)


async def test_bad_requests_are_refused_with_the_cause(world):
    with pytest.raises(SetupError, match="no bridge named slak is configured or has ever run here"):
        await world.publish(Schedule("s", prompt="Go.", destination="slak:C1"))
    for name in ("helper", "other"):
        await world.publish(Schedule("s", prompt="Go."), name=name)
    for arguments, error in [
        ({"agent": None}, "Name one of: helper, other"),
        ({"data": "x" * 70_000}, "limit is 65,536"),
        ({"data": object()}, "not valid"),
        ({"trigger_id": ""}, "1 to 256"),
        ({"principal": "\ud800"}, "not valid"),
    ]:
        with pytest.raises(UsageError, match=error):
            await world.client.trigger("s", **{"agent": "helper"} | arguments)
    assert await world.client.firings("s", "helper") == []
    assert await world.bus.stream_info(world.names.schedule_stream) is None


async def test_no_stream_is_made_without_schedules_or_by_one_runs_actors(world):
    agent = await world.publish()
    await world.host(agent, ["supervisor", "model", "scheduler"])
    await world.client.run("Go.")
    assert await world.bus.stream_info(world.names.schedule_stream) is None
    await world.stack.aclose()

    agent = await world.publish(Schedule("s", at=datetime.now(UTC), prepare=lambda occasion: "Go."))
    await world.host(agent, ["supervisor", "model"])
    options = Options(root=world.names.root, agent=agent, only_run="0" * 20, drain_secs=0)
    async with serve(world.client.connection, options, ["scheduler", "host"]):
        await world.client.run("Go.")
    assert await world.bus.stream_info(world.names.schedule_stream) is None
