import io
import tarfile

import pytest

from headrace.agent.folder import load_agent
from headrace.errors import SetupError

TOOL = 'import headrace\n\n@headrace.tool\ndef greet(name: str) -> str:\n    """Say hé."""\n    return name\n'
CLEAN = {
    "instructions.md": "Aide-moi.\n\nSois brève.\n",
    "headrace.toml": 'name = "clean"\n[limits]\nmax_steps = 7\n',
    "tools/greet.py": TOOL,
}


def test_only_instructions_are_needed_and_the_name_is_the_folders(make_agent):
    revision = load_agent(make_agent(name="My Agent (v2.1)")).revision
    assert (revision.name, revision.instructions) == ("my-agent-v2-1", "Help.")
    assert [tool.name for tool in revision.tools] == [
        *("bash", "read_file", "write_file", "edit_file", "list_files", "ask_human", "request_approval")
    ]


@pytest.mark.parametrize(
    "saved",
    [
        lambda path, text: (path, text.replace("\n", "\r\n")),
        lambda path, text: (path, "\ufeff" + text),
        lambda path, text: (path.capitalize(), text),
    ],
    ids=["crlf", "bom", "letter case"],
)
def test_files_as_people_save_them_give_the_same_revision(make_agent, saved):
    clean = load_agent(make_agent(CLEAN, "clean")).revision
    folder = make_agent((), "as saved")
    (folder / "instructions.md").unlink()
    for path, text in (saved(*file) for file in CLEAN.items()):
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_bytes(text.encode())
    assert load_agent(folder).revision == clean


def test_the_revision_follows_code_and_context_and_never_holds_an_env_file(make_agent):
    folder = make_agent(CLEAN | {"context/data/a.txt": "a"})
    ids = [load_agent(folder).revision.id]
    for path in ("tools/greet.py", "context/data/a.txt", ".env", "context/.env", "context/data/.env.local"):
        with (folder / path).open("a") as file:
            file.write("# secret\n")
        ids.append(load_agent(folder).revision.id)
    assert len(set(ids)) == 3
    with tarfile.open(fileobj=io.BytesIO(load_agent(folder).seed)) as seed:
        assert seed.getnames() == ["data", "data/a.txt"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"headrace.toml": "[limits]\nmax_step = 5"}, "unknown field `max_step`.*Did you mean `max_steps`"),
        ({"headrace.toml": "max_steps = 5"}, "belongs in another section"),
        ({"headrace.toml": "[limits]\nmax_steps = 0"}, "limits.max_steps"),
        ({"headrace.toml": "model = gpt"}, "not valid TOML.*line 1"),
        ({"headrace.toml": 'name = "Helper"'}, "name: .*lower-case letters"),
        ({"headrace.toml": "", "Headrace.toml": ""}, "Keep one"),
        ({"instructions.md": "é".encode("utf-16")}, "not UTF-8"),
        ({"instructions.md": "x" * (2 << 20)}, "limit"),
        ({"tools": "a file"}, "not a folder"),
        ({"tools/t.py": "\n\n1 / 0"}, "t.py, line 3 cannot be imported: ZeroDivisionError"),
        ({"tools/t.py": "def broken(:"}, "SyntaxError"),
        ({"tools/t.py": "import other", "tools/other.py": ""}, "from . import other"),
        ({"tools/t.py": TOOL.replace("name: str", "name")}, "`name` has no type annotation"),
        ({"tools/t.py": TOOL.replace("name: str", "*names: str")}, "cannot be passed by name"),
        ({"tools/t.py": TOOL.replace("name: str", "name: type(headrace)")}, "cannot be made into a schema"),
        ({"tools/t.py": TOOL.replace("greet", "bash")}, "already a tool called bash"),
        ({"tools/a.py": TOOL, "tools/b.py": TOOL}, "already a tool called greet"),
    ],
    ids=range(17),
)
def test_a_fault_in_the_folder_is_named(make_agent, files, message):
    with pytest.raises(SetupError, match=message):
        load_agent(make_agent(files))


def test_a_link_out_of_the_context_is_refused(make_agent):
    folder = make_agent({"context/a": ""})
    (folder / "context" / "out").symlink_to("../instructions.md")
    with pytest.raises(SetupError, match="link that leaves"):
        load_agent(folder)
