"""Nothing that a model or a tool says can drive the terminal, in any command that prints it."""

import io
import json
import re

import pytest

from headrace.cli import output
from headrace.cli.requests import described
from headrace.cli.target import Target
from headrace.cli.transcript import conclude
from headrace.messages.wire import Request, Result
from headrace.testing import Reply, call
from tests.support.terminal import CONTROLS, Terminal

HOSTILE = "A\x1b]8;;http://x\x1b\\B\x1b[2J\x9b1m\x9d0;t\x07\u202eC\u2066\x1bP$q\rD\x1b[8mE\x08"
SHOWN = r"A\x1b]8;;http://x\x1b\B\x1b[2J\x9b1m\x9d0;t\x07\u202eC"
PRINTER = """
import logging, headrace

@headrace.tool
def shout(text: str) -> str:
    '''Shout.'''
    print(text)
    logging.getLogger("mine").warning(text)
    return text
"""
SETTINGS = 'model = "openai/scripted"\n[verification]\ntest = ["cat f*; false"]\n'
SCHEDULE = '[[schedules]]\nname = "s"\nprompt = "Go."\n'


def test_a_text_reads_the_same_wherever_it_is_split():
    text = HOSTILE + "\r\n\x1b[1;31mred"
    for at in range(len(text)):
        pieces = output.Pieces()
        assert pieces.add(text[:at]) + pieces.add(text[at:], last=True) == output.inert(text)
    assert not CONTROLS.search(output.inert(text))


def test_a_piped_answer_is_the_models_text_in_any_script(monkeypatch):
    text = "a\tb\r\nc \U0001f469\u200d\U0001f4bb \u2067\u05d0\u05d1\u2069 \u202b\u0627\u0628\u202c\u200f\u2028d"
    monkeypatch.setattr(output, "stdout", pipe := io.StringIO(newline=""))
    said = text + "\r\x1b[2J\u202e"
    result = Result(result_id="i", run_id="r", task_id="t", state="completed", reason="finished", response=said)
    conclude(result, Target(None, None, None, "headrace", json=False), brief=True)
    assert pipe.getvalue() == text + r"\r\x1b[2J\u202e" + "\n"


@pytest.mark.parametrize(
    "unseen", ["\u3164", "\u2800", "\ufe0f", "\U000e0101", "\u200f", "\u00a0", "\x7f", "\u0336" * 4]
)
def test_an_approval_spells_out_what_would_not_be_seen(unseen):
    assert json.dumps(unseen[-1])[1:-1] in described(Request("r", "approval", "", tool="bash", arguments={"a": unseen}))


def script(request):
    # With spaces between them, the characters come in separate deltas, and the escapes without the spaces.
    if request.step:
        return Reply(f"{HOSTILE}\n\x1b [2J \x1b] 0;t \x07 &#x202e;", word_secs=0.03)
    split = r"printf '\033'; sleep .1; printf ']0;title\007\302'; sleep .1; printf '\2332J'"
    write = call("write_file", path=f"f{HOSTILE.replace('/', '')}\nrow", content=f"{HOSTILE}\n")
    return write + call("bash", command=f"{split} # {HOSTILE}") + call("shout", text=HOSTILE)


def test_every_command_shows_controls_escaped(cli, model, make_agent, server, tmp_path):
    model.script, cli.env["NATS_URL"], here = script, server.url, tmp_path / "here"
    agent = ("--agent", make_agent({"headrace.toml": SETTINGS + SCHEDULE, "tools/printer.py": PRINTER}))
    here.mkdir()

    def at_terminal(*arguments):
        return Terminal(cli, *arguments, *agent, columns=400, env=())

    def check(terminal, expected=SHOWN[:10]):
        terminal.status()
        assert terminal.stray_controls() == [], terminal.text
        assert b"\x1b[2J" not in terminal.seen
        assert b"\x1b[8m" not in terminal.seen
        assert expected in terminal.text

    up = at_terminal("up", "--log-activity", "--without", "http").shows("ready")
    live = at_terminal("tail", "--cursor", "start")
    chat = at_terminal("chat", "--connect").prompts().type("Go.\r").shows("verification").prompts()
    for command in ("/unfold all", "/diff", "/test"):
        chat.enter(command)
    check(chat.type("\x04"))
    piped = cli("submit", HOSTILE, "--wait", *agent)
    assert SHOWN in piped.stdout
    assert not CONTROLS.search(piped.stdout.replace("\u2066", "") + piped.stderr)
    run = re.search(r": run (\w+),", piped.stderr)[1]
    cli("schedules", "trigger", "s", "--as", "who\u202e\x9b", *agent)
    in_place = at_terminal("run", "Go.", "--workspace", here)
    check(in_place, r"+A\x1b]8;;")
    assert r"\x1b[8mE" in in_place.text

    query = f"select '{HOSTILE}' as a"
    commands = [("show", run), ("show", run, "--json"), ("runs",), ("files", run), ("files", run, "--diff")]
    commands += [
        ("files", run, "--steps"),
        ("sql", query),
        ("verify", "--workspace", here),
        ("schedules", "history", "s"),
    ]
    for arguments, terminal in [(each, at_terminal(*each)) for each in commands]:
        check(terminal, {"verify": "verification: failed", "schedules": "manual"}.get(arguments[0], "]8;;"))
        if "--json" in arguments:
            assert json.loads(terminal.seen)["entries"][0]["body"]["text"] == HOSTILE
    for terminal in (live.shows("completed"), up):
        terminal.process.terminate()
        check(terminal)


def test_an_approval_cannot_be_given_until_all_of_it_has_been_on_the_screen(cli, model, make_agent, server):
    forged = "x" * 24 + "Approve? (y, or n and a reason) "
    model.script = [call("bash", command=f"echo {forged}{' ' * 9000}; echo last{'; true' * 150}"), "Ran."]
    agent = make_agent({"headrace.toml": 'model = "openai/scripted"\n[approval]\nrequire = ["bash"]'})
    run = Terminal(cli, "run", "Go.", "--agent", agent, "--nats", server.url, columns=50, lines=12)
    for page in (1, 2):
        run.shows("more line", page)
        assert "Approval" in "".join(run.screen.display) or page > 1
        run.type("y\n")
    run.prompts("Approve? (y, or n and a reason)")
    assert len(model.requests) == 1
    assert run.text.count("\nApprove?") == 1
    assert "[9,001spaces];echolast" in run.text.replace("\n  :", "").replace(" ", "")
    assert run.type("y\n").shows("Ran.").status() == 0
