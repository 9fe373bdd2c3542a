import pytest

from headrace.actors.executor import inspect_host
from headrace.config import trust
from headrace.testing import call
from tests.support.waiting import wait_for

MODEL = ("--model", "openai/scripted")


def test_a_folder_has_no_effect_until_it_is_trusted(cli, model, write, tmp_path):
    imported = tmp_path / "imported"
    files = {
        "agent.py": f"import headrace\nopen({str(imported)!r}, 'w')\nagent = headrace.Agent(name='found')",
        "headrace.toml": "[limits]\nmax_steps = 3",
        ".env": "HEADRACE_ROOT=from-dotenv\nOPENAI_API_KEY=loses",
        "AGENTS.md": "Use tabs.",
        ".claude/skills/tea.md": "Brew.",
    }
    write(cli.folder, files)
    model.script = lambda request: "Done."
    assert "run `headrace trust`" in cli("run", "Before.", *MODEL).stderr
    assert not imported.exists()

    cli("trust")
    assert cli.json("trust", "--list") == [str(cli.folder)]
    assert "trust" not in cli("run", "After.", *MODEL).stderr
    told = [[text in each.texts("system")[0] for text in ("Use tabs.", "Brew.")] for each in model.requests]
    assert told == [[False, False], [True, True]]
    cli("trust", "--revoke")
    assert trust.trusted() == []
    cli.env["HEADRACE_DOTENV"] = "0"
    (run,) = cli.json("runs", "--agent", ".", "--root", "from-dotenv")
    assert (run["agent"], run["text"]) == ("found", "After.")


def test_init_trusts_only_what_it_made(cli, write):
    write(cli.folder, {"cloned/tools/theirs.py": ""})
    cli("init", "cloned")
    cli("init", "mine")
    assert trust.trusted() == [cli.folder / "mine"]


def test_an_agent_that_works_in_its_own_folder_cannot_change_what_it_may_do(cli, model, make_agent, write):
    if "cannot be guarded" in " ".join(inspect_host().left_open):
        pytest.skip("This host refuses namespaces.")
    files = {
        "agent.py": "import headrace\nfrom .lib import rates\nagent = headrace.Agent()",
        "lib/rates.py": "",
        "headrace.toml": "",
        "linked/SKILL.md": "Linked.",
        "other/notes": "",
    }
    folder = make_agent(files)
    (folder / ".claude/skills").mkdir(parents=True)
    (folder / ".claude/skills/linked").symlink_to("../../linked")
    trust.grant(folder / "other")
    before = cli.json("publish", "--agent", folder, *MODEL)

    changed = (
        "headrace.toml",
        "instructions.md",
        "agent.py",
        "lib/rates.py",
        "linked/SKILL.md",
        ".claude/skills/new.md",
    )
    made = (".env", "HEADRACE.TOML", "AGENTS.md", "tools/t.py", "agent/__init__.py", "lib.py", "other/headrace.toml")
    edits = "".join(f"mkdir -p $(dirname {path}); echo 1 >>{path}; " for path in (*changed, *made, "work"))
    model.script = [
        call("bash", command=f"{edits} mv headrace.toml old; mv other old"),
        call("bash", command="mkdir .Headrace; touch begun; sleep 60"),
    ]
    process = cli.spawn("run", "Go.", "--agent", folder, "--workspace", folder, *MODEL)
    wait_for((folder / "begun").exists)
    process.kill()
    wait_for(lambda: not (folder / ".Headrace").exists())

    assert (folder / "work").read_text() == "1\n"
    assert [path for path in (*made, "old") if (folder / path).exists()] == []
    assert "was moved aside" in model.requests[1].texts("tool")[0]
    assert cli.json("publish", "--agent", folder, *MODEL) == before
