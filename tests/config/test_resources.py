import re

import pytest

from headrace.agent.folder import load_agent
from headrace.agent.resources import BUILT_IN_SKILLS
from headrace.errors import SetupError
from headrace.testing import call

PLACES = ("project/.headrace", "project/.claude", "project/.agents", "home")


def skills(loaded):
    return {skill.name: skill.instructions for skill in loaded.revision.skills}


def test_the_nearer_resource_shadows_the_others(write, home, tmp_path):
    (tmp_path / "home").symlink_to(home)
    write(tmp_path, {"project/headrace.toml": ""})
    for place in reversed(PLACES):
        write(tmp_path / place, dict.fromkeys(("agents/a.md", "skills/customize/SKILL.md", "memory/m.md"), place))
        loaded = load_agent(tmp_path / "project")
        assert (loaded.revision.children["a"].instructions, skills(loaded)["customize"]) == (place, place)
        assert re.findall(r"## m\n\n(.*)", loaded.revision.instructions) == [place if place == PLACES[0] else "home"]
    write(
        tmp_path / "project",
        {"instructions.md": "Own.", "skills/customize.md": "own", "agents/a/instructions.md": "own"},
    )
    loaded = load_agent(tmp_path / "project")
    assert (loaded.revision.children["a"].instructions, skills(loaded)) == ("own", {"customize": "own"})


def test_a_list_in_any_folder_disables_resources_of_its_kind(write, home, tmp_path):
    write(
        home, {"agents/a.md": "A.", "agents/b.md": "B.", "skills/a.md": "A.", "skills/broken/x": "", "memory/a.md": "N"}
    )
    lists = {".claude/skills": "Customize\r\nbroken\r\n", ".agents/agents": "a", ".headrace/memory": "a"}
    loaded = load_agent(write(tmp_path, {f"{folder}/.disabled": text for folder, text in lists.items()}))
    assert ([*skills(loaded)], [*loaded.revision.children], loaded.diagnostics) == (["a", "provider-setup"], ["b"], ())
    assert "Notes" not in loaded.revision.instructions


def test_a_broken_resource_costs_only_itself(write, tmp_path):
    broken = {
        "skills/empty/notes": "",
        "skills/code/SKILL.md": "Pay.",
        "skills/code/tools/t.py": "import headrace\n@headrace.tool\ndef pay(): pass\n1 / 0",
        "agents/open.md": "---\nname: x",
        "agents/bash.md": "Clash.",
    }
    write(tmp_path / ".claude", broken | {"skills/good.md": "Good.", "agents/good.md": "Good."})
    loaded = load_agent(tmp_path)
    assert sorted(each.file.rpartition("/")[2] for each in loaded.diagnostics) == [
        "bash.md",
        "code",
        "empty",
        "open.md",
    ]
    assert ([*skills(loaded)], [*loaded.revision.children]) == (["good", "customize", "provider-setup"], ["good"])


@pytest.mark.parametrize(
    ("front", "tools", "model"),
    [
        ("model: sonnet\ncolor: red", ("read_file", "list_files"), "a/parent"),
        ("tools: Read, Grep, Glob, Bash\nmodel: inherit", ("read_file", "list_files", "bash"), "a/parent"),
        ("tools: [Edit, WebFetch, note]\nmodel: a/own", ("edit_file", "note"), "a/own"),
        ("tools: Read, Bash(git diff:*)", ("read_file",), "a/parent"),
        ("tools: Read Write\ndisallowedTools: Write", ("read_file",), "a/parent"),
        ("tools: []", (), "a/parent"),
    ],
    ids=range(6),
)
def test_an_agent_written_for_another_tool_gets_no_more_than_it_lists(agent, write, front, tools, model):
    sheet = f"---\nname: Code Reviewer\ndescription: Use when: asked\n{front}\n---\nReview."
    write(agent, {"headrace.toml": 'model = "a/parent"', ".claude/agents/x.md": sheet})
    config = load_agent(agent).revision.children["code-reviewer"].config
    assert (config.active_tools, config.model, config.description) == (tools, model, "Use when: asked")


def test_a_markdown_agent_reads_its_parents_files_and_cannot_change_them(headrace_stack, make_agent):
    def script(request):
        if "Proofread." in request.texts("system")[0]:
            steps = [call("write_file", path="a", content="changed"), call("read_file", path="a")]
        else:
            steps = [call("write_file", path="a", content="draft"), call("proofreader", task="Check a.")]
        return steps[request.step] if request.step < 2 else request.texts("tool")[-1]

    files = {
        ".claude/agents/proofreader.md": "Proofread.",
        "AGENTS.md": "Use tabs.",
        ".headrace/memory/db.md": "Port 9.",
    }
    stack = headrace_stack(script, make_agent(files))
    result = stack.client.run("Go.")
    assert "draft" in result.response
    assert (stack.workspace(result.run_id) / "a").read_text() == "draft"
    assert re.search(r"(?s)Help\..*Use tabs\..*Port 9\.", stack.model.requests[0].texts("system")[0])


def test_a_project_with_no_agent_configures_the_built_in_one_and_its_scripts_are_not_imported(write, tmp_path):
    write(tmp_path, {"headrace.toml": "temperature = 1", "tools/build.py": "1 / 0", "context/a": ""})
    revision = load_agent(tmp_path).revision
    assert (revision.name, revision.config.temperature, revision.seed) == ("general", 1, None)


@pytest.mark.parametrize("files", [{"instruction.md": "Help."}, {"tools/t.py": "@headrace.tool\ndef pay(): pass"}])
def test_the_built_in_agent_does_not_stand_in_for_one_whose_instructions_are_missing(write, tmp_path, files):
    with pytest.raises(SetupError, match="is not an agent"):
        load_agent(write(tmp_path, files | {"headrace.toml": ""}))


def test_files_as_people_save_them_give_the_same_revision(write, tmp_path):
    clean = {
        "headrace.toml": 'description = """Café\nnoir"""\n[limits]\nmax_steps = 7\n',
        ".env": 'HEADRACE_MODEL=a/b\nHEADRACE_SANDBOX_WRITABLE_ROOTS="/été 1"\n',
        "AGENTS.md": "Sois brève.\nMerci.\n",
        ".claude/agents/a.md": "---\ntools: Bash\n---\nDéjà\nvu\n",
        ".agents/skills/s.md": "---\nname: thé\n---\nInfuse.\nBois.\n",
        ".headrace/memory/m.md": "Noël\n",
    }
    saved = {path.replace("AGENTS", "Agents"): "\ufeff" + text.replace("\n", "\r\n") for path, text in clean.items()}
    revision = load_agent(write(tmp_path / "clean", clean)).revision
    assert load_agent(write(tmp_path / "mon projet é", saved)).revision == revision
    assert (revision.config.model, revision.config.sandbox.writable_roots) == ("a/b", ("/été 1",))


@pytest.mark.parametrize("skill", ["customize", "provider-setup"])
def test_the_examples_in_a_built_in_skill_load(write, tmp_path, skill):
    assert skill in skills(load_agent())
    examples = re.findall(r"(?s)```(\w+) ?(\S*)\n(.*?)```", (BUILT_IN_SKILLS / f"{skill}.md").read_text())
    assert examples
    for number, (language, path, text) in enumerate(examples):
        loaded = load_agent(write(tmp_path / str(number), {"headrace.toml" if language == "toml" else path: text}))
        assert loaded.diagnostics == ()
        assert loaded.revision != load_agent().revision
