from headrace.bridges.http.events import public
from headrace.client import Event
from headrace.client.timeline.watcher import Watcher
from headrace.messages import entries
from headrace.messages.wire import Usage
from tests.run.test_any_order import World, reported


def test_a_timeline_accounts_for_every_task_call_request_and_token_under_random_events():
    for seed in range(150):
        world = World(seed)
        world.play()
        for journal in world.journals.values():
            watcher = Watcher(journal.run.id)
            for entry in journal.entries:
                watcher.add(entry)
                public(Event(entry.run, "", entry.at, entry.body), 10)
                so_far = watcher.timeline()
                asked = [each.request for turn in so_far.turns for each in turn.requests if each.outcome == "open"]
                assert tuple(asked) == so_far.requests, seed
            timeline = watcher.timeline()
            calls = timeline.every_call()
            finals = {result.task_id: result for result in reported(journal) if result.state != "waiting"}
            assert {turn.task_id: turn.result for turn in timeline.turns} == finals, seed
            assert [call for call in calls if call.status in ("pending", "running")] == [], seed
            assert sum((call.usage for call in calls if call.usage), Usage()) == timeline.usage, seed
            orders = [entry.body for entry in journal.entries if isinstance(entry.body, entries.Call)]
            assert {order.call.removesuffix("r") for order in orders} <= {call.call_id for call in calls}, seed
