import os
from contextlib import asynccontextmanager
from functools import partial

import pytest

from headrace import BlockingClient, Client
from headrace.actors import Options, serve
from headrace.agent.folder import load_agent
from headrace.cli.reloading import Reloader
from headrace.cli.target import Target
from headrace.testing import call
from tests.support.waiting import eventually, wait_for

TOOL = '''
import headrace

@headrace.tool
def version() -> str:
    """Say which."""
    return "v{}"
'''
SETTINGS = """\
model = "openai/scripted"
[[schedules]]
name = "yearly"
cron = "0 0 1 1 *"
prompt = "Tick."
"""


def script(request):
    results = request.texts("tool")
    if request.texts("user") == ["Wait."] and not results:
        return call("ask_human", question="Now?")
    return f"{request.texts('system')[0][:4]} {results[-1]}" if results and results[-1] != "Yes." else call("version")


@pytest.fixture
def client(server):
    with BlockingClient.connect(server.url) as connected:
        yield connected


def test_edits_reach_new_turns_and_a_turn_in_progress_keeps_its_code(cli, model, make_agent, server, client):
    model.script, cli.env["NATS_URL"] = script, server.url
    folder = make_agent({"tools/version.py": TOOL.format(0), "headrace.toml": SETTINGS})
    up = cli.serve("up", "--reload", "--agent", folder, "--without", "recorder,http,executor")
    tool = folder / "tools/version.py"

    def edit(path, text, said="Reloaded helper"):
        def times():
            return (up.out.read_text() + up.err.read_text()).count(said)

        before, draft = times(), folder / "draft~"
        draft.write_text(text)
        os.utime(draft, (1e9, 1e9))  # As two saves within a second look to Python's cache.
        draft.replace(path)
        wait_for(lambda: times() > before)

    edit(tool, TOOL.format(1))
    waiting = client.run("Wait.")
    edit(tool, TOOL.format(2))
    edit(folder / "instructions.md", "Anew")
    edit(tool, "def broken(:", "version.py cannot be imported")
    edit(tool, TOOL.format(2))
    edit(folder / "headrace.toml", SETTINGS + "[sandbox]\ndeny_network = false", "[sandbox] that allows more")
    assert client.run("Which?").response == "Anew v2"
    edit(folder / "headrace.toml", SETTINGS)
    for number in range(3, 10):
        edit(tool, TOOL.format(number))
    assert client.run("Which?").response == "Anew v9"

    assert sum(actor["kind"] == "host" for actor in cli.json("actors")["actors"]) < 10
    assert client.wait(client.answer(waiting.run_id, "Yes.")).response == "Help v1"
    assert "The clock fires its schedules" in up.err.read_text()
    up.terminate()
    assert up.wait(30) == 0
    assert "Traceback" not in up.err.read_text()


@asynccontextmanager
async def reloading(server, folder, *, nats=None, data=None, clock=False, meanwhile=lambda: None):
    """As `up` does it. Gives a way to the revision that new turns get."""
    reloader = Reloader(Target(folder, nats, data, "headrace", json=False), partial(load_agent, folder), clock=clock)
    agent = await reloader.open()
    meanwhile()
    async with Client.connect(server.url) as client, serve(client.connection, Options(drain_secs=0), []) as actors:
        await agent.publish(client.deployment)
        async with reloader.watching(client, Options(), [], actors):
            yield client


async def current(client):
    return await client.deployment.index.revision((await client.agents())["helper"])


@pytest.mark.asyncio
async def test_the_clock_is_off_only_on_an_agents_own_deployment_and_only_meanwhile(server, make_agent, tmp_path):
    folder = make_agent({"headrace.toml": SETTINGS})
    for given in ({"nats": server.url}, {"data": tmp_path / "data"}, {"clock": True}, {}):
        async with reloading(server, folder, **given) as client:
            assert (await current(client)).config.schedule_clock == bool(given)
    async with Client.connect(server.url) as client:
        assert (await current(client)).id == load_agent(folder).revision.id


@pytest.mark.asyncio
async def test_an_edit_counts_that_is_made_while_the_actors_start(server, make_agent):
    folder = make_agent({"headrace.toml": SETTINGS})
    edit = partial((folder / "headrace.toml").write_text, 'model = "openai/other"')
    async with reloading(server, folder, meanwhile=edit) as client:

        async def is_in_force():
            return (await current(client)).config.model == "openai/other"

        await eventually(is_in_force)
