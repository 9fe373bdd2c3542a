import io
import os
import subprocess
import sys
import tarfile
from codecs import BOM_UTF8

import pytest

from headrace.agent.skills import load_skills
from headrace.errors import SetupError
from headrace.messages.revision import Skill

SHEET = (
    "---\nname: refunds\ndescription: Refund an order.\nkeywords: [refund, money back]\n---\n\nAsk why.\nThen pay.\n"
)
REFUNDS = Skill("refunds", "Refund an order.", "Ask why.\nThen pay.", ("refund", "money back"))
TOOL = "import headrace\n\n@headrace.tool\ndef pay(cents: int) -> str:\n    return 'paid'\n"


@pytest.fixture
def load(make_agent):
    def load(files, name="helper"):
        return load_skills(make_agent({f"skills/{path}": text for path, text in files.items()}, name) / "skills")

    return load


def packed(loaded):
    with tarfile.open(fileobj=io.BytesIO(loaded.archive)) as archive:
        return [member.name for member in archive if not member.isdir()]


@pytest.mark.parametrize("path", ["a.md", "a.txt", "a.MD", "a/SKILL.md", "a/skill.md"])
@pytest.mark.parametrize("content", [SHEET, BOM_UTF8 + SHEET.replace("\n", "\r\n").encode()])
def test_each_form_of_a_skill_gives_the_same_one(load, path, content):
    assert load({path: content, "README.md": "About.", "logo.png": b"\xff", "_drafts/x.md": ""}).skills == (REFUNDS,)


@pytest.mark.parametrize(
    ("front", "description", "keywords"),
    [
        (
            "license: MIT\nallowed-tools: Bash(git:*) Read\nmetadata:\n  keywords: a, b c\n  v: 1.0",
            "Title",
            ("a", "b c"),
        ),
        ("keywords: [no, 404, 2024-13-45]\nmetadata: {keywords: [on, no]}", "Title", ("no", "404", "2024-13-45", "on")),
        ("description: Use when: asked\nargument-hint: [a] [b]\nkeywords: [x]", "Use when: asked", ("x",)),
        ("description: >\n  Two\n  lines.\nkeywords:", "Two lines.", ()),
        ("", "Title", ()),
    ],
)
def test_front_matter_is_read_as_it_is_published(load, front, description, keywords):
    (skill,) = load({"pdf.md": f"---\n{front}\n---\n# Title\n\n---\nMore."}).skills
    assert skill == Skill("pdf", description, "# Title\n\n---\nMore.", keywords)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.md": "---\nname: a\nBody."}, r"a\.md: the front matter has no end"),
        ({"a.md": "---\nname: a\nkeywords: a: b\n---\nBody."}, r"a\.md, line 3: .* not valid YAML"),
        ({"a.md": "---\nkeywords: !!python/name:os.getcwd\n---\nBody."}, "not valid YAML"),
        ({"a.md": "---\n- a\n---\nBody."}, "key: value"),
        ({"a.md": "---\nname: ../up\n---\nBody."}, "cannot name a skill"),
        ({"a.md": "---\ndescription: [a]\n---\nBody."}, "`description` must be text"),
        ({"a.md": "---\nkeywords: {a: b}\n---\nBody."}, "`keywords` must be a list"),
        ({"a.md": " \n"}, "is empty"),
        ({"a.md": "One.", "A/SKILL.md": "Two."}, "already a skill called a"),
        ({"a/notes.md": "One."}, "has no SKILL.md"),
        ({"a/SKILL.md": "A.", "a/tools/pay.py": TOOL, "a/tools/wipe.py": "print(1)"}, r"wipe\.py has no @headrace"),
    ],
)
def test_a_mistake_is_named(load, files, message):
    with pytest.raises(SetupError, match=message):
        load(files)


def test_only_headraces_own_tools_are_for_the_host_and_the_rest_is_for_the_sandbox(load):
    long = f"public/references/{'é' * 110}.md"
    files = {
        "own/SKILL.md": SHEET,
        "own/tools/pay.py": TOOL,
        "own/tools/void.py": "from headrace import tool as offered\n",
        "own/tools/_shared.py": "",
        "own/.env": "KEY=1",
        "public/SKILL.md": "Convert.",
        "public/.git/config": "",
        "public/tools/convert.py": '"""Unlike @headrace.tool, this\nimport headrace\n"""\nraise SystemExit',
        "public/tools/old.py": "print 'Python 2'",
        long: "",
    }
    loaded = load(files)
    assert [folder.parts[-2:] for folder in loaded.tool_folders] == [("own", "tools")]
    assert packed(loaded) == [
        "refunds/SKILL.md",
        "public/SKILL.md",
        long,
        "public/tools/convert.py",
        "public/tools/old.py",
    ]
    assert load(files, "elsewhere").archive == loaded.archive
    assert load({"a.md": SHEET}, "plain").archive is None


def test_a_skill_can_be_a_link_but_no_link_leaves_it(make_agent):
    folder = make_agent({"shared/pdf/SKILL.md": "Read.", "skills/a.md": "A."})
    (folder / "skills/pdf").symlink_to(folder / "shared/pdf")
    assert packed(load_skills(folder / "skills")) == ["pdf/SKILL.md"]
    (folder / "shared/pdf/out").symlink_to("../../instructions.md")
    with pytest.raises(SetupError, match="is a link that leaves"):
        load_skills(folder / "skills")


def test_an_agent_without_skills_does_not_import_yaml(make_agent):
    program = "import sys; from headrace.agent.folder import load_agent; load_agent(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program, os.fspath(make_agent())], text=True).split()
    assert "headrace.agent.folder" in modules
    assert "yaml" not in modules
