"""A deployment with keys, whose HTTP API is a process of its own on the `http` key."""

import json
import os
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import httpx

from headrace.testing import Reply, ScriptedModel, call
from tests.support.keys import KeyedServer
from tests.support.processes import Cli
from tests.support.waiting import PATIENCE_SECS

LONG = "x" * 5000
PAGE = "<script>alert(1)</script>\n"
SCRIPTS = {
    "write": [call("write_file", path="page.html", content=PAGE), call("bash", command=f"echo {LONG}"), "Written."],
    "ask": [call("ask_human", question="Which colour?", options=["red"]), "Noted."],
    "delegate": [call("clerk", task="approve"), "Delegated."],
    "approve": [call("request_approval", action=LONG), "Decided."],
    "stream": [call("ask_human", question="Ready?"), Reply("one\n\nid: 9\nevent: forged two three", word_secs=0.1)],
}
BUILD_TOKEN = "the-token-of-one-schedule"
SETTINGS = """
[bridges.http]
hosts = ["Agents.Example.Test"]

[[schedules]]
name = "build"
prompt = "Look."
overlap = "allow"
trigger_token_env = "BUILD_TOKEN"

[verification]
test = ["grep script page.html"]
"""
FILES = {
    "instructions.md": "Help.",
    "headrace.toml": SETTINGS,
    "agents/clerk/instructions.md": "File it.",
    "agents/clerk/headrace.toml": 'description = "Files things."\n',
}


def script(request):
    """The first word of a conversation picks its script. Past its end, the model repeats the last message."""
    texts = request.texts("user")
    steps = SCRIPTS.get(texts[0].partition(" ")[0], [])
    return steps[request.step] if request.step < len(steps) else f"Heard: {texts[-1]}"


class Event(NamedTuple):
    id: str | None
    type: str
    data: dict


def events(response):
    fields = {}
    for line in response.iter_lines():
        if line:
            name, _, value = line.partition(": ")
            fields[name] = value
        elif "data" in fields:
            yield Event(fields.get("id"), fields["event"], json.loads(fields["data"]))
            fields = {}


def code(response):
    return response.status_code, response.json()["code"]


class Api(httpx.Client):
    def __init__(self, url, token):
        headers = {"Authorization": f"Bearer {token}"}
        super().__init__(base_url=f"{url}/headrace/v1", headers=headers, timeout=2 * PATIENCE_SECS, trust_env=False)
        self.token = token

    def read(self, path, /, **query):
        response = self.get(path, params=query)
        assert response.status_code == 200, response.text
        return response.json()

    def do(self, path, /, **body):
        """Store a task, and give its result."""
        response = self.post(path, params={"wait_secs": PATIENCE_SECS}, json=body)
        assert response.status_code == 200, response.text
        return response.json()["result"]


@contextmanager
def deployed(folder):
    agent = folder / "helper"
    for path, text in FILES.items():
        (agent / path).parent.mkdir(parents=True, exist_ok=True)
        (agent / path).write_text(text)
    with ExitStack() as stack:
        server = stack.enter_context(KeyedServer(folder))
        server.provision(["default"])
        model = stack.enter_context(ScriptedModel(script))
        cli = Cli(folder)
        stack.callback(cli.stop)
        cli.env = {name: "" for name in os.environ if name.startswith(("HEADRACE_", "NATS_", "OPENAI_"))}
        cli.env |= {**model.env, "HEADRACE_HOME": str(folder / "home")} | server.env("up")
        actors = cli.spawn("up", "--agent", agent, "--model", "openai/scripted", "--without", "http")
        cli.env |= server.env("http") | {"HEADRACE_LOG": "debug", "HEADRACE_MODEL": "openai/scripted"}
        cli.env |= {"BUILD_TOKEN": BUILD_TOKEN}
        process = cli.serve("actor", "http", "--agent", agent, "--http", "127.0.0.1:0", "--json")
        cli.ready(actors)
        said = json.loads(process.out.read_text())
        token_file = folder / said["token_file"]
        api = stack.enter_context(Api(said["http"], token_file.read_text().strip()))
        api.process, api.token_file, api.model = process, token_file, model
        yield api
        logged = process.out.read_text() + process.err.read_text()
        assert api.token not in logged
        assert "Traceback" not in logged, logged
