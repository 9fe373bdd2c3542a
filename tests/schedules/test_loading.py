import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from headrace import Agent, Schedule
from headrace.agent.folder import load_agent
from headrace.errors import SetupError

PAGE = (Path(__file__).parents[2] / "docs" / "schedules.md").read_text()
NIGHTLY = '[[schedules]]\nname = "nightly"\n'
GO = 'prompt = "Go."\n'


@pytest.mark.parametrize(
    ("table", "error"),
    [
        (GO + 'cron = "61 * * * *"', "has a bad minute"),
        (GO + 'cron = "0 0 2 * * *"', "does not have five fields"),
        (GO + 'cron = ""', "does not have five fields"),
        (GO + 'cron = "0 0 31 2 *"', "bad day-of-month"),
        (GO + 'cron = "0 0 */30 2 MON#5"', "is never due"),
        (GO + 'timezone = "Berlin"', "Did you mean Europe/Berlin"),
        (GO + 'timezone = "Europe"', "no time zone 'Europe'"),
        (GO + 'timezone = "+02:00"', "Use an IANA name"),
        (GO + 'timezone = "localtime"', "no time zone"),
        (GO + 'cron = "@daily"\nat = 2030-01-01T00:00:00', "both `cron` and `at`"),
        (GO + 'at = "tomorrow"', "RFC3339"),
        (GO + "at = 0001-01-01T00:00:00", "in the year 1"),
        (GO + 'destination = "#ops"', "not a destination"),
        (GO + 'destination = "http:x"', "posts nothing"),
        (GO + 'destination = "slack:C1"\n[bridges.slack]\npost_to = ["C12"]', "Add its channel to `post_to`"),
        (GO + 'corn = "@daily"', "unknown field `corn`.*cron"),
        (GO + 'overlap = "skp"', "skip"),
        (GO + NIGHTLY + GO, "same name"),
        ('prompt = " "', "exactly one of `prompt` and `prepare`"),
        ('prepare = "find"', "must be a function"),
    ],
)
def test_a_wrong_schedule_stops_the_start_with_its_cause(make_agent, table, error):
    with pytest.raises(SetupError, match=f"(?s){error}"):
        load_agent(make_agent({"headrace.toml": NIGHTLY + table}))


@pytest.mark.parametrize(
    ("agent", "error"),
    [
        (Agent(schedules=[Schedule("s", prepare=lambda: None)]), r"takes \(occasion\)"),
        (Agent(schedules=[Schedule("s", prompt="Go.", prepare=print)]), "exactly one"),
        (Agent(schedules=Schedule("s", prompt="Go.")), "must be a list"),
        (Agent(agents=[Agent(name="kid", schedules=[{"name": "s", "prompt": "Go."}])]), "to the parent"),
    ],
)
def test_so_does_one_in_code(agent, error):
    with pytest.raises(SetupError, match=error):
        load_agent(agent)


def test_another_prepare_is_another_revision_with_other_code():
    one = load_agent(Agent(schedules=[Schedule("s", prepare=lambda occasion: "One.")])).revision
    other = load_agent(Agent(schedules=[{"name": "s", "prepare": lambda occasion: "Other."}])).revision
    assert one.config == other.config
    assert None is not one.code != other.code


def test_the_pages_examples_load_also_with_a_bom_and_crlf(make_agent):
    toml, code = (re.search(rf"(?s)```{kind}\n(.*?)```", PAGE)[1] for kind in ("toml", "python"))
    loaded = load_agent(make_agent({"headrace.toml": toml})).revision
    assert len(loaded.config.schedules) == len(tomllib.loads(toml)["schedules"])
    assert load_agent(make_agent({"headrace.toml": "\ufeff" + toml.replace("\n", "\r\n")})).revision == loaded
    assert load_agent(make_agent({"agent.py": code}, "coded")).preparers
    assert set(Schedule.__struct_fields__) <= set(re.findall(r"(?m)^\| `(\w+)`", PAGE))


def test_an_agent_without_schedules_loads_none_of_their_logic():
    program = (
        "import sys, headrace.client, headrace.actors.scheduler, headrace.actors.host, headrace.agent.folder as f;"
        "f.load_agent(); assert not {'cronsim', 'headrace.actors.scheduler.tender'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-P", "-c", program], check=True)
