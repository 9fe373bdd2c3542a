"""One browser and one `headrace up` for all tests here. Each test gets a page of its own, signed in."""

import asyncio
import json
import os
import shutil
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.browser import launch
from headrace.bridges.http.passes import Passes
from headrace.testing import ScriptedModel
from tests.support.http_api import Api
from tests.support.processes import Cli, NatsServer
from tests.support.waiting import PATIENCE_SECS

TOKEN = "the-token-of-these-tests"
EXAMPLE = Path(__file__).parents[3] / "examples" / "repair"
SETTINGS = """
name = "repair"
model = "main"
fallback_models = ["spare"]
verification = {{test = ["python3 -m unittest"]}}
approval = {{require = ["edit_file"]}}
schedules = [{{name = "nightly", cron = "0 0 29 2 *", prompt = "Check the backups."}}]

[models]
main = {{model = "openai/main", url = "{url}", max_retries = 1, input_price = 1000, output_price = 1000}}
spare = {{model = "openai/spare", url = "{url}", input_price = 1000, output_price = 1000}}
"""


@dataclass
class Site:
    scripts: dict = field(default_factory=dict)
    """By a run's first text: a list of replies, or a function of the request. `(event, reply)` waits."""

    async def script(self, request):
        script = self.scripts.get(request.texts("user")[0], [])
        if callable(script):
            return script(request)
        answer = script[request.step] if request.step < len(script) else f"Heard: {request.texts('user')[-1]}"
        if isinstance(answer, tuple):
            gate, answer = answer
            while not gate.is_set():
                await asyncio.sleep(0.01)
        return answer

    def run(self, text, script=(), **fields):
        self.scripts[text] = script
        return self.api.do("/runs", text=text, **fields)["run_id"]

    def link(self):
        return Passes(TOKEN.encode()).link(self.url)


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on PATH")
    expect.set_options(timeout=PATIENCE_SECS * 1000)
    with sync_playwright() as playwright, launch(playwright) as browser:
        yield browser


@pytest.fixture(scope="module")
def site(browser, tmp_path_factory):
    folder, site = tmp_path_factory.mktemp("console"), Site()
    with ExitStack() as stack:
        server = NatsServer(folder).start()
        stack.callback(server.kill)
        model = stack.enter_context(ScriptedModel(site.script))
        agent = shutil.copytree(EXAMPLE, folder / "repair")
        (agent / "headrace.toml").write_text(SETTINGS.format(url=model.url))
        (agent / "agents/clerk").mkdir(parents=True)
        (agent / "agents/clerk/instructions.md").write_text("File it.")
        (agent / "agents/clerk/headrace.toml").write_text('description = "Files things."')
        site.cli = cli = Cli(folder)
        stack.callback(cli.stop)
        cli.env = {name: "" for name in os.environ if name.startswith(("HEADRACE_", "NATS_", "OPENAI_"))}
        cli.env |= {"HEADRACE_HOME": str(folder / "home"), "HEADRACE_TOKEN": TOKEN, "NATS_URL": server.url}
        site.up = cli.serve("up", "--agent", agent, "--http", "0", "--name", "first-host", "--json")
        site.said, site.agent = json.loads(site.up.out.read_text()), agent
        site.url = site.said["http"]
        site.api = stack.enter_context(Api(site.url, TOKEN))
        yield site


@pytest.fixture
def stranger(browser, site):
    """A page that is not signed in. A script's error, or anything that the policy had to stop, fails the test."""
    faults = []
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE_SECS * 1000)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda said: "Failed to load resource" in said.text or faults.append(said.text))
        yield page
    assert not faults


@pytest.fixture
def page(stranger, site):
    stranger.goto(site.link())
    expect(stranger.get_by_role("heading", name="Runs")).to_be_visible()
    return stranger
