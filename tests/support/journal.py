"""A run's journal in memory, to drive the pure run logic with."""

import json

import msgspec

from headrace import subjects
from headrace.messages.behaviour import Behaviour
from headrace.messages.entries import Answered, CancelRequested, Decided, Entry, Reported, Submitted
from headrace.messages.history import Replied, Step, ToolCall
from headrace.messages.revision import Plan, Route
from headrace.run.fold import apply
from headrace.run.state import Run

RUN = "0" * 20
ROUTES = {
    "bash": Route("executor"),
    "read": Route("executor", True, True),
    "py": Route("host"),
    "picky": Route("host", approval="decide"),
    "run_python": Route("executor"),
    "ask_human": Route("builtin", reads_only=True),
    "request_approval": Route("builtin"),
    "write_file": Route("executor"),
}


def plan(name="agent", *, callbacks=(), children=(), code="code", **behaviour):
    behaviour.setdefault("verification", {"test": [], "build": []})  # So that no lanes are looked for.
    routes = ROUTES | {child.agent: Route("agent", reads_only=True) for child in children}
    return Plan(
        name,
        f"rev-{code}",
        routes,
        code=code,
        behaviour=msgspec.convert(behaviour, Behaviour),
        callbacks=callbacks,
        children={child.agent: child for child in children},
    )


class Journal:
    """Each method adds a fact, writes what is then owed, and returns that."""

    def __init__(self, run_id=RUN, **settings):
        self.plan = plan(**settings)
        self.run = Run(run_id)
        self.entries = []
        self.now = 1000.0

    def add(self, lane, body, facts=0):
        prev = self.run.tails.get(lane, 0)
        self.entries.append(Entry(self.run.id, lane, len(self.entries) + 1, body, prev, facts, at=self.now))
        apply(self.run, self.entries[-1])

    def write_one(self):
        owed = next(iter(self.run.owed.values()))
        self.add(owed.lane, owed.body, owed.facts)
        return owed.body

    def settle(self):
        written = []
        while self.run.owed:
            written.append(self.write_one())
        return written

    def fact(self, body, lane=subjects.CONTROL_LANE):
        self.add(lane, body)
        return self.settle()

    def submit(self, task_id="t1", text="text", **fields):
        return self.fact(Submitted(task_id, text, self.plan, **fields), subjects.INBOX_LANE)

    def command(self, command):
        return self.submit(f"command-{len(self.entries)}", "", command=command)

    def cancel(self, task_id="t1"):
        return self.fact(CancelRequested(task_id))

    def tell(self, outcome):
        return self.fact(outcome, self.run.calls[outcome.call].lane)

    def reply(self, *made, **fields):
        """Each call is a tool's name, or that with its arguments as text or as a dict."""
        pairs = [call if isinstance(call, tuple) else (call, {}) for call in made]
        calls = tuple(ToolCall(name, given if isinstance(given, str) else json.dumps(given)) for name, given in pairs)
        return self.tell(Replied(self.open_call, "m", tool_calls=calls, **fields))

    def decide(self, **fields):
        return self.tell(Decided(self.open_call, **fields))

    def answer(self, request, **fields):
        return self.fact(Answered(request.request_id, f"nonce-{len(self.entries)}", **fields))

    @property
    def open_call(self):
        return list(self.run.calls)[-1]

    def results(self):
        return [result.text for item in self.run.history if isinstance(item, Step) for result in item.results]


def calls(written):
    return [body.call for body in written]


def result(written):
    (reported,) = (body for body in written if isinstance(body, Reported))
    return reported.result


def ending(written):
    return result(written).state, result(written).reason
