"""Stacks whose model does what its task says: the task is a JSON list of replies."""

import json
from contextlib import ExitStack

import pytest

import headrace
from headrace.testing import call
from headrace.testing.stack import start_stack

PROJECT = r"""
echo good > app.py; echo v1 > Cargo.lock; mkdir tests; echo case > tests/test_app.py
printf 'out/\n.venv/\n' > .gitignore
echo '[ -f during.sh ] && . ./during.sh; cat app.py; grep -q good app.py' > check.sh
"""
GIT = "git init -q && git add -A && git commit -qm first"
CHECK = "sh check.sh"


def obey(request):
    messages = request.messages
    start = max(n for n, message in enumerate(messages) if message["role"] == "user" and message["content"][:1] == "[")
    steps = json.loads(messages[start]["content"])
    done = sum(message["role"] == "assistant" for message in messages[start:])
    match steps[done : done + 1]:
        case [str(command)]:
            return call("bash", command=command)
        case [[tool, arguments]]:
            return call(tool, **arguments)
        case _:
            return "All tests pass."


class Bench:
    def __init__(self, stack):
        self.stack, self.client = stack, stack.client

    def start(self, *steps, **fields):
        return self.client.run(json.dumps(steps), 60, **fields)

    def project(self, setup="", *, git=True):
        """A run whose first turn has made the files."""
        return self.start(f"{PROJECT}\n{setup}\n{GIT if git else ''}").run_id

    def turn(self, *steps, setup="", git=True):
        """Steps are commands, `[tool, arguments]`, or None for an answer."""
        return self.start(*steps, run_id=self.project(setup, git=git))

    def heard(self, role="tool"):
        return self.stack.model.requests[-1].texts(role)


@pytest.fixture(scope="module")
def bench_for():
    with ExitStack() as started:
        made = {}

        def get(**settings):
            if (key := repr(settings)) not in made:
                agent = headrace.Agent(instructions="Help.", **settings)
                made[key] = Bench(started.enter_context(start_stack(obey, agent)))
            return made[key]

        yield get
