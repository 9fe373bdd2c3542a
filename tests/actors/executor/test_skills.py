"""Skills, through the whole stack."""

import pytest

from headrace import BlockingClient
from headrace.actors import KINDS
from headrace.agent.folder import load_agent
from headrace.testing import call
from tests.support.hosting import hosted
from tests.support.waiting import wait_for

SKILLS = {
    "skills/refunds/SKILL.md": "---\ndescription: Refund an order.\nkeywords: [money back]\n---\nAsk why first.",
    "skills/refunds/rates.txt": "ten\n",
    "skills/refunds/scripts/rate.sh": "#!/bin/sh\ncat ~/skills/refunds/rates.txt\n",
    "skills/refunds/tools/pay.py": "import headrace\n\n@headrace.tool\ndef pay(cents: int) -> int:\n    return cents\n",
    "skills/pdf/SKILL.md": "---\ndescription: Read a PDF.\n---\nUse the script.",
    "skills/pdf/tools/convert.py": "raise SystemExit('imported')\n",
}


def prompt(request):
    return str(request.messages)


def test_skills_are_listed_triggered_loaded_and_bring_tools_and_files(headrace_stack, make_agent):
    folder = make_agent(SKILLS)
    (folder / "skills/refunds/scripts/rate.sh").chmod(0o755)
    script = [
        call("load_skill", name="pdf"),
        call("pay", cents=5)
        + call("write_file", path="~/skills/refunds/rates.txt", content="nine")
        + call("bash", command="(echo nine > ~/skills/refunds/rates.txt) 2>/dev/null; ~/skills/refunds/scripts/rate.sh")
        + call("read_file", path="~/skills/pdf/tools/convert.py")
        + call("bash", command="ls -A . ~/skills/refunds"),
        call("unload_skill", name="pdf"),
        "Done.",
    ]
    stack = headrace_stack(script, folder)
    assert stack.client.run("I want my Money Back.", 60).state == "completed"
    prompts = list(map(prompt, stack.model.requests))
    assert all("Read a PDF." in each and "Ask why first." in each for each in prompts)
    assert ["Use the script." in each for each in prompts] == [False, True, True, False]
    _, paid, written, rate, source, listing, _ = stack.model.requests[-1].texts("tool")
    assert (paid, rate, source) == ("5", "ten\n", "raise SystemExit('imported')\n")
    assert written.startswith("Cannot write")
    assert listing.startswith(".:\n\n")
    assert listing.endswith(":\nSKILL.md\nrates.txt\nscripts\n")


@pytest.mark.asyncio
@pytest.mark.parametrize("planted", ["ln -s {outside} ~/skills", "mkdir ~/skills; ln -s {outside} ~/skills/a"])
async def test_a_new_revision_brings_its_files_and_follows_no_link(server, model, make_agent, tmp_path, planted):
    outside = tmp_path / "outside"
    outside.mkdir()
    folder = make_agent({"skills/a/SKILL.md": "Old.", "skills/a/old.txt": ""})
    look = "ls ~/skills/a; cat ~/skills/a/SKILL.md"
    plant = f"{look}; rm ~/skills; {planted.format(outside=outside)}"
    model.script = [call("bash", command=plant), "One.", call("bash", command=look), "Two."]
    async with hosted(server.url, model, folder, KINDS, data=tmp_path / "data") as client:
        first = await client.run("Look.", 60)
        (folder / "skills/a/old.txt").unlink()
        (folder / "skills/a/SKILL.md").write_text("New.")
        await load_agent(folder, model=model.endpoint).publish(client.deployment)
        await client.run("Again.", 60, run_id=first.run_id)
    assert model.requests[-1].texts("tool") == ["SKILL.md\nold.txt\nOld.", "SKILL.md\nNew."]
    assert not list(outside.iterdir())


def test_a_run_in_place_reads_skill_files_and_its_folder_gets_none(cli, model, make_agent, tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    model.script = [call("read_file", path="~/skills/refunds/rates.txt"), "Done."]
    cli("run", "Look.", "--agent", make_agent(SKILLS), "--workspace", project, "--model", "openai/scripted")
    assert model.requests[-1].texts("tool") == ["ten\n"]
    assert not list(project.iterdir())


def test_a_loaded_skill_and_its_files_outlast_a_kill(cli, model, server, make_agent, tmp_path):
    up = "up", "--nats", server.url, "--data", tmp_path / "data", "--agent", make_agent(SKILLS)
    model.script = [
        call("load_skill", name="pdf") + call("bash", command="touch began; sleep 600"),
        call("read_file", path="~/skills/refunds/rates.txt"),
        "Done.",
    ]
    first = cli.serve(*up, "--model", "openai/scripted")
    with BlockingClient.connect(server.url) as client:
        ticket = client.submit("Look.")
        wait_for(lambda: list(tmp_path.glob("data/workspaces/*/began")))
        first.kill()
        first.wait()
        cli.serve(*up, "--model", "openai/scripted")
        assert client.wait(ticket, 60).state == "completed"
    assert model.requests[-1].texts("tool")[-1].startswith("ten\n")
    assert "Use the script." in prompt(model.requests[-1])
    assert "Ask why first." not in prompt(model.requests[-1])
