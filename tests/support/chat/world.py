"""A deployment for the tests of bridges: a server, the actors, and a bridge as a process of its own.

The bridge has only the rights of its role's key.
"""

import asyncio
import json
import os
import re
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

from headrace.client import BlockingClient
from headrace.messages.entries import Submitted
from headrace.testing import ScriptedModel, call
from tests.support.hosting import TOOLS
from tests.support.keys import KeyedServer
from tests.support.processes import Cli
from tests.support.waiting import bodies, wait_for

CODE = [f"value_{n} = a_b * {n}  # 1 < 2 && 😀" for n in range(900)]
PROSE = [f"Sentence {n} has 😀 and <tags> & more." for n in range(1000)]
LONG = "\n".join([*PROSE[:500], "```python", *CODE, "```", *PROSE[500:]])

_ORDER = re.compile(r"^(echo|long|ask|gate|hold|count|who|write|shell)\b ?(.*)", re.MULTILINE)
_FOREIGN = re.compile(r"HEADRACE_(?!TEST_)|NATS_|OPENAI_|ANTHROPIC_|SLACK_|TELEGRAM_|DISCORD_|GITHUB_|.*_API_KEY$")


class World:
    """The model goes by the first word of the last message: see `_script`."""

    def __init__(self, doubles, folder):
        self.doubles, self.folder = {double.name: double for double in doubles}, folder
        self.double = self.bridge = None
        self.agent = folder / "helper"
        self.early = None
        """A result for this channel is there before the bridge first starts."""
        self.released = set()
        self.held = set()
        self.paused = set()
        """Commands after which the model is held."""

    def turn_to(self, name):
        """Start that platform's bridge in place of the last one."""
        if self.bridge:
            self.kill_bridge()
        for seen in (self.released, self.held, self.model.requests):
            seen.clear()
        self.double = self.doubles[name]
        self.early = self.double.channel("open")
        early = self.client.run("echo before the bridge", 60, agent="helper", reply_to=f"{name}:{self.early}")
        assert early.state == "completed", early
        self._earlier = {run.run_id for run in self.client.runs(5)}
        self.cli.env |= self.server.env(f"bridge-{name}")
        self.start_bridge()
        return self

    def start_bridge(self):
        self.bridge = self.cli.serve("actor", self.double.name, "--agent", self.agent, "--http", "0", "--json")
        self.double.bridge_url = wait_for(lambda: self.bridge.out.read_text().endswith("\n") and self._ready())["http"]
        return self.bridge

    def kill_bridge(self):
        self.bridge.kill()
        self.bridge.wait()

    def reply(self, where, part=""):
        """The first post there that has this text."""
        try:
            return wait_for(lambda: next((post for post in self.double.posted(where) if part in post.text), None))
        except AssertionError:
            logs = [path.read_text()[-2000:] for path in self.folder.glob("*.err")]
            raise AssertionError(f"No {part!r} in {self.texts(where)[-5:]}. Logs: {logs}") from None

    def texts(self, where):
        return [post.text for post in self.double.posted(where)]

    def settle(self, thread):
        """Wait until all that was said in the thread so far has had its effect."""
        self.double.say(thread, f"echo {(mark := f'mark{next(self.double.numbers)}')}")
        self.reply(thread, mark)

    def run_of(self, text):
        """The run that began with this message."""

        def is_it(run):
            return text in run.text and run.run_id not in self._earlier

        return wait_for(lambda: next(filter(is_it, self.client.runs(5)), None)).run_id

    def tasks(self, run_id):
        return bodies(self.client, run_id, Submitted)

    def _ready(self):
        return json.loads(self.bridge.out.read_text())

    async def _script(self, request):
        if request.wants_summary:
            return "Short."
        said = [found for text in request.texts("user") if (found := _ORDER.search(text))]
        verb, rest = said[-1].groups()
        if request.messages[-1]["role"] == "tool":
            while rest in self.paused:
                self.held.add(rest)
                await asyncio.sleep(0.01)
            link = "".join(f" See [this](attach:{path})." for path in rest.split()) if verb == "write" else ""
            return f"Tool said: {request.texts('tool')[-1]}{link}"
        while verb == "hold" and rest not in self.released:
            self.held.add(rest)
            await asyncio.sleep(0.01)
        return {
            "long": LONG,
            "ask": call("ask_human", question=f"Which colour, {rest}?", options=["red", "green"]),
            "gate": call("note", path=str(self.folder / rest)) if verb == "gate" else "",
            "hold": call("list_files"),
            "write": call("write_file", path="report.csv", content="a,b\n"),
            "shell": call("bash", command=rest),
            "count": f"Messages: {len(said)}.",
            "who": f"I am told: {request.texts('system')[0][:200]}",
        }.get(verb, f"Echo: {rest}")


def _table(double):
    return f"""
        [bridges.{double.name}]
        allow = {json.dumps(double.members)}
        routes = {{ "{double.glob("routed")}" = "other" }}
        post_to = ["{double.glob("open")}"]
        pace_secs = 0
        {double.settings}
    """


@contextmanager
def start_deployment(doubles, folder: Path, settings=""):
    """With no bridge yet: see `World.turn_to`."""
    with ExitStack() as stack:
        world = World([stack.enter_context(double.running()) for double in doubles], folder)
        files = {
            "helper/instructions.md": "Help.",
            "helper/headrace.toml": "\n".join(['approval.require = ["note"]', *map(_table, doubles), settings]),
            "helper/tools/notes.py": TOOLS,
            "other/instructions.md": "Be the other one.",
        }
        for path, content in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(content)
        world.server = server = stack.enter_context(KeyedServer(folder, *(f"bridge-{name}" for name in world.doubles)))
        server.provision(bridges=list(world.doubles))
        world.model = stack.enter_context(ScriptedModel(world._script))
        world.cli = cli = Cli(folder)
        stack.callback(cli.stop)
        cli.env = {name: "" for name in os.environ if _FOREIGN.match(name)} | dict(world.model.env)
        cli.env |= {"HEADRACE_HOME": str(folder / "home"), "HEADRACE_LOG": "debug"} | server.env("up")
        for double in doubles:
            cli.env |= double.env
        model = ("--model", "openai/scripted")
        actors = cli.spawn("up", "--agent", world.agent, "--without", ",".join([*world.doubles, "http"]), *model)
        cli("publish", "--agent", folder / "other", *model)
        with patch.dict(os.environ, server.env("operator")):
            world.client = stack.enter_context(BlockingClient.connect())
        cli.ready(actors)
        yield world


@contextmanager
def start_world(double, folder: Path, settings=""):
    with start_deployment([double], folder, settings) as world:
        yield world.turn_to(double.name)
