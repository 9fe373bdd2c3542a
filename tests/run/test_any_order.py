"""Whole families of runs under random events, with what must hold checked at the end."""

from collections import Counter
from random import Random
from typing import get_args

import pytest

from headrace import subjects
from headrace.messages import entries
from headrace.messages.history import Replied, Step, ToolCall
from headrace.messages.hooks import EventName
from headrace.messages.wire import TaskOptions, Usage
from headrace.run.fold import apply
from headrace.run.state import Run
from tests.support.journal import RUN, Journal, plan

CALLBACKS = ("setup", "prepare_step", "repair", "on_step_end", "on_complete")
ARGUMENTS = {"ask_human": '{"question": "?"}', "request_approval": '{"action": "!"}'}
TASKS = 4
ACTIONS = [
    {"type": "shell", "command": "true"},
    {"type": "http", "url": "${URL}"},
    {"type": "llm_prompt", "prompt": "?"},
]


def make_hooks(random):
    return [
        {"name": event, "event": event, "action": random.choice(ACTIONS), "blocking": random.random() < 0.6}
        for event in random.choices(get_args(EventName), k=random.choice([0, 0, 3, 8]))
    ]


def make_plan(random, code):
    def settings():
        return {
            "code": code,
            "callbacks": tuple(name for name in CALLBACKS if random.random() < 0.2),
            "hooks": make_hooks(random),
            "limits": {"max_steps": 3, "max_secs": 100},
            "tool_failure": random.choice(["return_to_model"] * 3 + ["return_to_user", "fail"]),
        }

    leaves = [plan(name, **settings()) for name in "ab"]
    flow = plan("flow", children=leaves, code=code, **{random.choice(["pipeline", "parallel", "route"]): ["a", "b"]})
    approval = {"require": ["bash"], "expire_secs": 50}
    return plan(children=[leaves[0], flow], approval=approval, on_busy="steer", **settings())


class World:
    def __init__(self, seed):
        self.random = Random(seed)
        self.root = Journal()
        self.root.plan = make_plan(self.random, "v1")
        self.journals = {RUN: self.root}
        self.tasks = []
        self.timers = []

    def play(self):
        events = [self.write] * 60 + [self.work] * 60 + [self.answer] * 10 + [self.submit] * 3
        events += [self.cancel, self.move, self.wake]
        for _ in range(100_000):
            if len(self.tasks) == TASKS and not any(each.run.turn or each.run.owed for each in self.journals.values()):
                return
            self.random.choice(events)(self.random.choice(list(self.journals.values())))
        pytest.fail("a run is stuck")

    def submit(self, _):
        if len(self.tasks) < TASKS:
            self.tasks.append(f"t{len(self.tasks)}")
            command = self.random.choice([None] * 6 + ["clear", "compact", "retry"])
            options = TaskOptions(on_busy=self.random.choice(["queue", "queue", "steer", "refuse"]))
            text = "" if command else "text " * 50
            task = entries.Submitted(self.tasks[-1], text, self.root.plan, options=options, command=command)
            self.root.add(subjects.INBOX_LANE, task)

    def cancel(self, _):
        if self.tasks and self.random.random() < 0.3:
            self.root.add(subjects.CONTROL_LANE, entries.CancelRequested(self.random.choice(self.tasks)))

    def move(self, _):
        if self.root.run.turn and self.random.random() < 0.3:
            moved = make_plan(self.random, f"v{len(self.root.entries)}")
            self.root.add(subjects.CONTROL_LANE, entries.Moved(self.root.run.turn.task.task_id, moved))

    def wake(self, _):
        if self.timers and self.random.random() < 0.3:
            journal, timer = self.random.choice(self.timers)
            journal.add(subjects.CLOCK_LANE, entries.Woke(timer))

    def answer(self, _):
        """People see only what the root has reported."""
        if (turn := self.root.run.turn) and turn.waiting:
            request = self.random.choice(turn.waiting.requests)
            fact = entries.Answered(request.request_id, "nonce", "text", self.random.random() < 0.7)
            self.root.add(subjects.CONTROL_LANE, fact)

    def write(self, journal):
        if not journal.run.owed:
            return
        match journal.write_one():
            case entries.Wake(timer):
                self.timers.append((journal, timer))
            case entries.Tell(_, run, fact):
                other = self.journals.setdefault(run, Journal(run))
                for _ in range(self.random.choice([1, 1, 2])):
                    other.add(subjects.CONTROL_LANE, fact)

    def work(self, journal):
        orders = {entry.body.call: entry.body for entry in journal.entries if isinstance(entry.body, entries.Call)}
        if not (ready := [call for call in journal.run.calls if call in orders]):
            return None
        order = orders[call := self.random.choice(ready)]
        lane = journal.run.calls[call].lane
        tools = [*journal.run.turn.plan.routes, "nope"]

        def made():
            name = self.random.choice(tools)
            return ToolCall(name, ARGUMENTS.get(name, '{"task": "go"}'))

        match order:
            case entries.CallModel():
                calls = tuple(made() for _ in range(self.random.randrange(4)))
                facts = [Replied(call, "m", "short", calls, usage=Usage(1, 0))] * 12
                facts += [entries.Failed(call, "context_overflow", "Too long.")]
            case entries.CallHook():
                facts = [entries.Hooked(call, word, "Why.", context="So.") for word in ("block", "failed")]
                facts += [entries.Hooked(call, "allow", usage=Usage(0, 1))] * 16
                facts += [entries.Hooked(call, "modify", arguments={"by": call})] * 4
                facts += [entries.Started(call, "n"), entries.Unknown(call)]
            case entries.Locate():
                facts = [entries.Located(call, "/work", ("a",))] * 12 + [entries.Unknown(call)]
            case entries.CallBack():
                facts = [entries.Decided(call, self.random.choice([None, "again"]), True, made())] * 12
            case _ if self.random.random() < 0.15:
                request = entries.Requested(call, str(len(journal.entries)), self.random.choice(tools), {})
                return journal.add(lane.rpartition(".")[0] + ".requests", request)
            case _:
                facts = [entries.Returned(call, "ok")] * 8 + [entries.Started(call, "n"), entries.Unknown(call)]
                facts += [entries.Returned(call, "bad", True, invalid=True), entries.Suspended(call, "question", "?")]
        return journal.add(lane, self.random.choice([*facts, entries.Failed(call, "broken", "It broke.")]))


@pytest.mark.parametrize("block", range(4))
def test_every_task_and_call_gets_one_result_and_no_gated_call_starts_unapproved(block):
    for seed in range(block * 100, block * 100 + 100):
        world = World(seed)
        world.play()
        for journal in world.journals.values():
            check(journal, seed)
        finals = [result for result in reported(world.root) if result.state != "waiting"]
        assert sorted(result.task_id for result in finals) == world.tasks, seed
        replies = [
            entry for each in world.journals.values() for entry in each.entries if isinstance(entry.body, Replied)
        ]
        assert sum(result.usage.input_tokens for result in finals) == len(replies), seed
        bodies = [entry.body for each in world.journals.values() for entry in each.entries]
        judged = sum(body.usage.output_tokens for body in bodies if isinstance(body, entries.Hooked))
        assert sum(result.usage.output_tokens for result in finals) == judged, seed


def reported(journal):
    return [entry.body.result for entry in journal.entries if isinstance(entry.body, entries.Reported)]


def check(journal, seed):
    stored = [entry.body for entry in journal.entries]
    orders = [body for body in stored if isinstance(body, entries.Call)]
    assert max(Counter(order.call for order in orders).values(), default=1) == 1, seed
    assert not journal.run.calls, seed
    assert all(
        len(item.results) == len(item.reply.tool_calls) for item in journal.run.history if isinstance(item, Step)
    )

    # Only a host's own code may run a command without a person.
    by_hosts = {entry.body.call for entry in journal.entries if entry.lane == "fact.host.default.requests"}
    commands = [order for order in orders if getattr(order, "tool", "") == "bash"]
    gated = [order for order in commands if order.call.rpartition(".")[0] not in by_hosts]
    approvals = {body.request_id for body in stored if isinstance(body, entries.Answered) and body.approved}
    assert len(gated) <= len(approvals), seed
    asked = [request for result in reported(journal) for request in result.requests]
    approved = [request.arguments for request in asked if request.request_id in approvals]
    assert all(order.arguments in approved for order in gated), seed

    replayed = Run(journal.run.id)
    for entry in journal.entries:
        apply(apply(replayed, entry), entry)
    assert (replayed.history, replayed.result, replayed.owed) == (journal.run.history, journal.run.result, {}), seed
