"""Schedules as an operator runs them: processes that each hold their role's key, Slack, the commands and HTTP."""

import json
import os
from contextlib import ExitStack
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from headrace import BlockingClient
from headrace.testing import ScriptedModel
from tests.support.chat.slack import SlackDouble
from tests.support.http_api import Api, code
from tests.support.keys import KeyedServer
from tests.support.processes import Cli
from tests.support.waiting import lines, wait_for

API_TOKEN, CI_TOKEN = "the-token-of-the-whole-api", "the-token-of-one-schedule"
AGENT = """
import datetime
import pathlib
import time

from headrace import Agent, Schedule


def prepare(occasion):
    with open(occasion.data["calls"], "a") as calls:
        print(occasion.id, file=calls)
    while not pathlib.Path(occasion.data["until"]).exists():
        time.sleep(0.01)
    return "Prepared."


def signed(request):
    return "cloud" if request.headers.get("X-Signed") == request.match_info["name"] else None


agent = Agent(
    bridges={"slack": {"post_to": ["C*"], "pace_secs": 0}},
    authorize_trigger=signed,
    schedules=[
        Schedule("leap", "30 2 29 2 *", timezone="Asia/Tokyo", prompt="Report.", destination="slack:CHANNEL"),
        Schedule("late", at=datetime.datetime(2020, 1, 1), prompt="Never.", destination="slack:CHANNEL"),
        Schedule("burst", prompt="Burst.", overlap="allow"),
        Schedule("coded", prepare=prepare),
        Schedule("build", prompt="Look.", overlap="allow", trigger_token_env="CI_TOKEN"),
    ],
)
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with ExitStack() as stack:
        slack = stack.enter_context(SlackDouble().running())
        (agent := folder / "helper").mkdir()
        (agent / "instructions.md").write_text("Help.")
        (agent / "agent.py").write_text(AGENT.replace("CHANNEL", channel := slack.channel()))
        server = stack.enter_context(KeyedServer(folder, "bridge-slack"))
        server.provision(bridges=["slack"])
        model = stack.enter_context(ScriptedModel(["All is well."]))
        cli = Cli(folder)
        stack.callback(cli.stop)
        shared = dict(model.env) | slack.env | {"HEADRACE_HOME": str(folder / "home"), "HEADRACE_TOKEN": API_TOKEN}

        def holding(key, **more):
            cli.env = shared | server.env(key) | more
            return cli

        own = ("--agent", agent, "--http", "0", "--json")
        up = holding("up").spawn(
            "up", *own, "--model", "openai/scripted", "--without", "scheduler,host,executor,recorder,http"
        )
        cli.ready(up)
        site = SimpleNamespace(slack=slack, channel=channel, model=model, holding=holding, own=own)
        site.scheduler = holding("scheduler").spawn("actor", "scheduler")
        site.host = holding("host").spawn("actor", "host", *own)
        http = holding("http", CI_TOKEN=CI_TOKEN).serve("actor", "http", *own)
        site.url = json.loads(wait_for(lambda: (out := http.out.read_text()).endswith("\n") and out))["http"]
        with patch.dict(os.environ, server.env("operator")):
            site.client = stack.enter_context(BlockingClient.connect())
        cli.ready(site.scheduler)
        yield site


def completed(site, name, count):
    def found():
        firings = site.client.firings(name)
        return [firing.state for firing in firings] == ["completed"] * count and firings

    return wait_for(found)


def test_the_commands_list_trigger_and_show_history_and_slack_hears_of_results_and_misses(site):
    cli = site.holding("operator")
    assert "-02-29 02:30 JST" in cli("schedules", "--next", "2").stdout
    firing = cli.json("schedules", "trigger", "leap", "--id", "once", "--with", '{"build": 7}', "--as", "ann")
    (done,) = completed(site, "leap", 1)
    assert (done.id, done.principal) == (firing["id"], "ann")
    assert f"manual  completed  {done.run_ids[0]}" in cli("schedules", "history", "leap").stdout
    for text in ("All is well.", "already past when it was published"):
        wait_for(lambda text=text: any(text in post.text for post in site.slack.posted(site.channel)))
    assert "may not trigger schedules" in site.holding("scheduler")("schedules", "trigger", "leap", status=3).stderr


def test_killing_the_scheduler_among_firings_loses_none_and_doubles_none(site):
    for number in range(12):
        site.client.trigger("burst", trigger_id=str(number), wait_secs=0)
        if number == 8:
            site.scheduler.kill()
    site.scheduler = site.holding("scheduler").spawn("actor", "scheduler")
    assert len({firing.run_ids for firing in completed(site, "burst", 12)}) == 12
    assert sum("Burst." in request.texts("user")[-1] for request in site.model.requests) == 12


def test_a_host_that_is_killed_in_prepare_is_followed_by_another(site, tmp_path):
    calls, until = tmp_path / "calls", tmp_path / "until"
    firing = site.client.trigger("coded", data={"calls": str(calls), "until": str(until)}, wait_secs=0)
    wait_for(lambda: lines(calls))
    site.host.kill()
    site.host.wait()
    until.touch()
    site.holding("host").spawn("actor", "host", *site.own)
    assert len(completed(site, "coded", 1)[0].run_ids) == 1
    assert lines(calls) == [firing.id] * 2


def test_an_external_trigger_has_its_own_authorisation_which_opens_nothing_else(site):
    with Api(site.url, API_TOKEN) as api, Api(site.url, CI_TOKEN) as ci:
        event = {"id": "build-7", "data": {"commit": "4f2a"}}
        assert code(api.post("/schedules/build/external", json=event)) == (401, "unauthorized")
        for path in ("/schedules/leap/external", "/schedules/none/external", "/schedules/build/trigger", "/runs"):
            assert code(ci.post(path, json=event)) == (401, "unauthorized")
        assert code(ci.get("/schedules")) == (401, "unauthorized")
        first, again = (ci.post("/schedules/build/external", json=event) for _ in range(2))
        assert (first.status_code, first.json()["id"]) == (202, again.json()["id"])
        assert first.json().keys() == {"id", "state"}

        signed = {"Authorization": "none", "X-Signed": "build"}
        assert api.post("/schedules/build/external", json={"id": "8"}, headers=signed).status_code == 202
        for name, body in (("leap", {"id": "9"}), ("build", {"id": "9", "agent": "another"})):
            assert code(api.post(f"/schedules/{name}/external", json=body, headers=signed)) == (401, "unauthorized")
        for _ in range(2):
            assert api.post("/schedules/build/trigger", headers={"Idempotency-Key": "k"}).is_success

        completed(site, "build", 3)
        firings = api.read("/schedules/build/firings")["firings"]
        assert [(each["cause"], each["principal"]) for each in firings] == [
            ("manual", None),
            ("external", "cloud"),
            ("external", None),
        ]
        assert len(api.read("/schedules", next_times=3)["schedules"][0]["next_times"]) == 3
        assert code(api.get("/schedules/none/firings")) == (404, "unknown_schedule")


def test_the_api_does_not_start_without_a_schedules_token(site):
    assert "in CI_TOKEN" in site.holding("http", CI_TOKEN="short")("actor", "http", *site.own, status=3).stderr
