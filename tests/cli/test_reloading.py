import os

from headrace.testing import call
from tests.support.waiting import wait_for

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
name = "often"
cron = "* * * * *"
prompt = "Tick."
"""


def script(request):
    results = request.texts("tool")
    if request.texts("user") == ["Wait."] and not results:
        return call("ask_human", question="Now?")
    return f"{request.texts('system')[0][:4]} {results[-1]}" if results and results[-1] != "Yes." else call("version")


def test_edits_reach_new_turns_and_a_turn_in_progress_keeps_its_code(cli, model, make_agent, server):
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

    def answer():
        return cli("submit", "Which?", "--wait").stdout.strip()

    edit(tool, TOOL.format(1))
    waiting = cli.json("submit", "Wait.", "--wait", status=4)
    edit(tool, TOOL.format(2))
    edit(folder / "instructions.md", "Anew")
    edit(tool, "def broken(:", "version.py cannot be imported")
    edit(tool, TOOL.format(2))
    edit(folder / "headrace.toml", SETTINGS + "[sandbox]\ndeny_network = false", "[sandbox] that allows more")
    assert answer() == "Anew v2"
    edit(folder / "headrace.toml", SETTINGS)
    for number in range(3, 10):
        edit(tool, TOOL.format(number))
    assert answer() == "Anew v9"

    assert sum(actor["kind"] == "host" for actor in cli.json("actors")["actors"]) < 10
    cli("answer", waiting["run_id"], "Yes.")
    assert "Help v1" in cli("tail", waiting["run_id"]).stdout
    assert not cli.json("schedules")["schedules"][0]["clock"]
    up.terminate()
    assert up.wait(30) == 0
    assert "Traceback" not in up.err.read_text()

    cli.serve("up", "--reload", "--clock", "--agent", folder, "--without", "recorder,http,executor,scheduler")
    assert cli.json("schedules")["schedules"][0]["clock"]
