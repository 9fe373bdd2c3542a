import asyncio
import json
import re
import termios
import threading
from concurrent.futures import ThreadPoolExecutor

from headrace import BlockingClient
from headrace.bus.embedded.home import home
from headrace.testing import Reply, call
from tests.support.processes import tuned
from tests.support.terminal import Terminal
from tests.support.waiting import wait_for

SETTINGS = """\
model = "openai/scripted"
[verification]
test = ["grep -q fixed a.txt"]
[approval]
require = [{ tool = "bash", arguments = { command = "touch" } }]
"""
APPROVE = "Approve? (y, or n and a reason)"


def script(request):
    """A message that starts with `$` is run, and one that ends with `?` is asked back."""
    text = request.texts("user")[-1]
    if request.messages[-1]["role"] == "tool":
        return f"Got {len(request.texts('tool')[-1].split())} words: {request.texts('tool')[-1].split()[0]}"
    if command := re.match(r"\$ (.*)", text, re.DOTALL):
        return call("bash", command=command[1])
    return call("ask_human", question=text) if text.endswith("?") else f"**Heard** {len(request.texts('user'))}."


def test_a_conversation_in_place_from_the_first_message_to_its_resumption(cli, model, make_agent, tmp_path):
    model.script, folder, here = script, make_agent({"headrace.toml": SETTINGS}), tmp_path / "here"
    here.mkdir()
    (here / "a.txt").write_text("broken\n")
    chat = Terminal(cli, "chat", "--agent", folder, "--workspace", here)
    assert "no conversation here yet" in chat.enter("/clear")
    assert "Did you mean /test?" in chat.enter("/tset")
    assert "verification: failed" in chat.enter("/test")
    assert chat.enter("\x1b[200~/etc/a\rb\x1b[201~").endswith("Heard 1.\n10 tokens in, 5 out, cost unknown")
    assert model.requests[-1].texts("user")[-1].endswith("/etc/a\nb")

    folded = chat.enter("$ seq 1000 1040; echo fixed > a.txt")
    assert "[2] $ seq 1000 1040; echo fixed > a.txt  41 lines\n" in folded
    assert "1020" not in folded
    assert "-broken\n+fixed\n" in folded
    assert "    1020\n" in chat.enter("/unfold 2")
    chat.type("\x0f").shows("unfolded from here on").prompts().type("\x0f").shows("are folded from here on")
    assert "verification: fresh" in chat.enter("/test")
    assert "no check to run" in chat.enter("/build")
    assert "Took back 1 change" in chat.enter("/undo")
    assert (here / "a.txt").read_text() == "broken\n"
    assert chat.enter("/diff") == "This conversation has changed no file."

    chat.type("Which?\r").prompts("Answer:").type("Blue\r").shows("Got 1 words: Blue")
    assert "has undone" in json.dumps(model.requests[-1].messages)
    chat.prompts().type("$ touch two\r").prompts(APPROVE).type("y\r").shows("b/two")
    assert sorted(path.name for path in here.iterdir()) == ["a.txt", "two"]

    for times, keys in enumerate(("\x03", "/cancel\r"), 1):
        chat.prompts().type(f"$ echo $((200 + {times})); sleep 100\r").shows(f"    20{times}").type(keys)
        chat.shows("cancelled: run", times)
    assert chat.enter("/cancel") == "headrace: Nothing is in progress."

    assert "Nothing was changed" in chat.enter("/settings sandbox.backend container")
    assert (folder / "headrace.toml").read_text() == SETTINGS
    assert chat.enter("/settings model openai/other").endswith("model  openai/other")
    assert 'model = "openai/other"  # project' in chat.enter("/config")
    assert chat.enter("/config validate") == "The settings are valid."
    assert chat.enter("/clear") == "The conversation is cleared."
    assert chat.enter("Again.").startswith("Heard 1.")
    assert model.requests[-1].body["model"] == "other"
    assert "Heard 1." in chat.enter("/new Anew.")
    assert chat.type("\x04").status() == 0
    assert termios.tcgetattr(chat.theirs)[3] & termios.ECHO
    assert chat.stray_controls() == []

    again = Terminal(cli, "chat", "--resume", "--agent", folder).shows("> Anew.\nHeard 1.")
    again.prompts().type("x").prompts("> x").type("\x7f")  # The history is loaded after the prompt is drawn.
    assert again.enter("\x1b[A\x1b[A").startswith("Heard 2.")
    assert model.requests[-1].texts("user") == ["Anew.", "Again."]
    assert again.type("/exit\r").status() == 0


def test_a_deployments_agent_streams_into_the_scrollback_and_answers_a_pipe(cli, model, make_agent, server):
    cli.env["NATS_URL"] = server.url
    assert "No deployment is up" in cli("chat", "--connect", input="", status=3).stderr
    cli.serve("up", "--agent", make_agent({"headrace.toml": SETTINGS}), "--without", "recorder,http,scheduler")
    assert "Name one with --to: helper" in cli("chat", "--to", "nobody", input="", status=2).stderr

    lines, go_on = [f"Line {number} of it." for number in range(300)], threading.Event()

    async def long_then_held(request):
        if len(request.texts("user")) == 1:
            return Reply("\n".join(lines), word_secs=0.001)
        await asyncio.to_thread(go_on.wait)
        return script(request)

    model.script = long_then_held
    chat = Terminal(cli, "chat", "--connect", columns=40, lines=10, env=())
    try:
        chat.prompts().type("Go.\rNext.\rdra").shows("> Next.\n").type("ft").shows("> draft")
        wait_for(lambda: len(model.requests) == 2)
    finally:
        go_on.set()
    chat.shows("Heard 2.").prompts("> draft")
    assert "\n".join(["> Go.", *lines, "10 tokens in, 5 out, cost unknown", "", "> Next.", "Heard 2."]) in chat.text
    assert "Working" not in chat.text
    assert b"\x1b[1mHeard\x1b[0m" in chat.seen
    assert chat.type("\x03").prompts().type("\x04").status() == 0

    model.script = script
    piped = cli("chat", "--connect", "--resume", input="\ufeffOne.\r\n\r\n/CLEAR\r\nTwo.\r\nSure?\r\nNever.", status=4)
    assert piped.stdout == "**Heard** 3.\n**Heard** 1.\n"
    assert "headrace answer" in piped.stderr
    assert "\x1b" not in piped.stderr
    waiting = Terminal(cli, "chat", "--resume", re.search(r"--resume (\w+)", piped.stderr)[1])
    assert waiting.prompts("Answer:").type("Quite.\r").shows("Got 1 words: Quite.").type("\x04").status() == 0
    assert json.loads(cli("chat", "--to", "Helper", "--json", input="Hi.").stdout)["response"] == "**Heard** 1."


def test_what_is_being_typed_when_a_request_comes_stays_a_message(cli, model, make_agent, server):
    model.script, cli.env["NATS_URL"] = script, server.url
    folder = make_agent({"headrace.toml": SETTINGS})
    chat = Terminal(cli, "chat", "--agent", folder).prompts().type("$ touch one\ry\rone\x1b\rtwo\\\r")
    with BlockingClient.connect(server.url) as client, ThreadPoolExecutor() as beside:
        asked = beside.submit(wait_for, lambda: [run for run in client.runs() if run.state == "waiting"])
        wait_for(lambda: chat.type("a\x7f") and asked.done())
        (run,) = asked.result()
        chat.type("y\r").prompts(APPROVE).type("\x03").shows("cancelled").shows("> y\n  one\n  two\n  y")

        # A turn that waits for a person goes on under an edited agent only with --move.
        assert chat.type("\x03").prompts().type("$ touch two\r").prompts(APPROVE).type("\x04").status() == 4
        (folder / "headrace.toml").write_text('model = "openai/scripted"')
        (folder / "instructions.md").write_text("Anew.")
        hasty = tuned("headrace.cli.chat.keyboard", _PATIENCE_SECS=0)
        moved = Terminal(cli, "chat", "--agent", folder, "--resume", run.run_id, "--move", program=hasty).shows("Got ")
        assert model.requests[-1].texts("system")[0].startswith("Anew.")

    moved.prompts().type("$ echo $((1 + 100)); sleep 100\r").shows("    101")
    server.kill()
    moved.shows("Lost the NATS server").type("Later.\r\x03").shows("Ctrl-C again leaves").type("\x03")
    assert moved.status() == 130
    assert "+Later." in (home() / "chat_history").read_text()
