"""A restriction holds or stops the start, and a secret is never stored."""

import os

import pytest

from headrace import Agent
from headrace.agent.folder import load_agent
from headrace.config.editing import set_key
from headrace.errors import SetupError, UsageError

SERVER = '[mcp.servers.s]\ncommand = "a"\n'
REMOTE = '[mcp.servers.s]\ntransport = "http"\n'
HOOK = '[[hooks]]\nname = "h"\nevent = "PostBash"\n'
SHELL = HOOK + 'action = {type = "shell", command = "true"}\n'
KID = {"agents/kid/instructions.md": "Help."}


@pytest.fixture
def load(make_agent, write, home):
    def load_layers(project="", shared="", files=None):
        write(home, {"config.toml": shared})
        return load_agent(make_agent({"headrace.toml": project, **(files or {})}))

    return load_layers


@pytest.mark.parametrize("line", ['autonomy = "ask"', "max_steps = 3", "sandbox.deny_network = true"])
def test_a_restriction_below_another_header_is_refused(load, line):
    tables = (SERVER, SERVER + "[mcp.servers.s.env]", "[provider_options]", SHELL + "[hooks.matcher]", "[skills]")
    for table in (*tables, '[output_schema.properties.a]\ntype = "string"'):
        with pytest.raises(SetupError, match="Correct that first"):
            load(f"{table}\n{line}")


def test_free_tables_keep_their_own_keys_and_harmless_values(load):
    loaded = load("""provider_options = {route = "fallback", reasoning.max_tokens = 5, prompt_cache_key = "a"}
        [output_schema]
        type = "object"
        properties = {autonomy = {type = "string"}, limits = {}, deny_network = true}
        default = {autonomy = "ask"}
        [mcp.servers.sandbox]
        command = "a"
        args = ["--no-auth", "x", "--key", "/etc/a.pem", "git+ssh://git@example.com/a", "mcp/auth:latest"]
        env = {name = "a", MOOD = "calm", AUTH = "none", DB = "postgres://me:${PASSWORD}@db", KEY = "${KEY:-}"}
        [mcp.servers.far]
        transport = "http"
        url = "http://auth:${PORT:-80}/mcp?format=json&token=${TOKEN}"
        headers = {Accept = "text/plain", Authorization = "Bearer ${TOKEN}"}""")
    assert (loaded.diagnostics, [*loaded.revision.config.mcp.servers]) == ((), ["sandbox", "far"])


def test_a_project_file_in_the_global_ones_place_is_refused(load):
    with pytest.raises(SetupError, match=r"Move its settings to headrace\.toml"):
        load(files={".headrace/config.toml": 'autonomy = "ask"'})


@pytest.mark.parametrize(
    ("project", "shared"),
    [
        ("code_execution = false", 'code_execution = "sandbox"'),
        ('memory = "persn"', 'memory = "shared"'),
        ('memroy = "off"', 'memory = "shared"'),
        ("[mcp.server.s]\nenabled = false", SERVER),
    ],
)
def test_a_broken_value_is_fatal_only_if_a_lower_one_would_apply(load, project, shared):
    assert [each.level for each in load(project, "[mcp.servers.other]\ncommand = 'a'").diagnostics] == ["error"]
    with pytest.raises(SetupError, match=r"config\.toml would apply"):
        load(project, shared)


@pytest.mark.parametrize(
    "text",
    [
        'web_search = {provider = "searxng", base_url = "http://me:hunter2@example.com"}',
        'models.m = {model = "openai/x", url = "http://me:hunter2@example.com"}',
        'provider_options.api_key = "hunter2"',
        REMOTE + 'url = "https://example.com?a=${A}&api_key=hunter2"',
        REMOTE + 'url = "${URL:-https://me:hunter2@example.com}"',
        REMOTE + 'url = "${URL}"\nheaders.Authorization = "Bearer ${T:-hunter2}"',
        SERVER + 'args = ["--api-key", "hunter2"]',
        SERVER + 'args = ["--header", "X-Key: hunter2"]',
        SERVER + 'env.STRIPE_KEY = "hunter2"',
        SERVER + 'env.DATABASE_URL = "postgres://me:hunter2@db/x"',
        HOOK + 'action = {type = "http", url = "https://example.com?token=hunter2"}',
        HOOK + 'action = {type = "http", url = "${URL}", headers.X-Auth-Id = "hunter2"}',
    ],
    ids=range(12),
)
def test_a_secret_is_refused_and_not_repeated(load, text):
    with pytest.raises(SetupError, match=r"would be stored.*variable") as refusal:
        load(text)
    assert "hunter2" not in str(refusal.value)


def test_nor_does_a_secret_come_from_code_or_from_set(tmp_path):
    with pytest.raises(SetupError, match="would be stored"):
        load_agent(Agent(web_search={"base_url": "http://me:hunter2@example.com"}))
    with pytest.raises(UsageError, match="would be stored"):
        set_key(tmp_path / "new.toml", "web_search.base_url", "http://me:hunter2@example.com", for_all=False)


@pytest.mark.parametrize("workflow", ["pipeline", "parallel", "route"])
def test_stages_get_global_restrictions_and_can_be_gated(load, workflow):
    shared = 'active_tools = ["read_file"]\nself_review = "on"'
    revision = load(f'{workflow} = ["kid"]\napproval.require = ["kid"]', shared, KID).revision
    kid = revision.children["kid"]
    assert (kid.config.active_tools, kid.config.self_review, [*kid.children]) == (("read_file",), "on", ["self-review"])
    assert (revision.config.active_tools, [*revision.children]) == (None, ["kid"])


def test_a_global_rule_with_a_misspelt_server_is_refused(load):
    assert load(SERVER, 'approval.require = ["mcp__other__a"]').diagnostics == ()
    with pytest.raises(SetupError, match="Did you mean 'mcp__s__delete_all'"):
        load(SERVER, 'approval.require = ["mcp__S__delete_all"]')


def test_only_a_regular_file_is_read(tmp_path, monkeypatch):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "endless").symlink_to("/dev/zero")
    for name, said in ((tmp_path / "pipe", "regular"), (tmp_path / "endless", "regular"), ("~no-one/a", "full path")):
        monkeypatch.setenv("HEADRACE_CONFIG", str(name))
        with pytest.raises(SetupError, match=said):
            load_agent()


def test_set_follows_no_link_out_of_an_untrusted_folder(cli, write, tmp_path):
    write(tmp_path, {"other.toml": "a = 1", "cloned/README": ""})
    (tmp_path / "cloned/headrace.toml").symlink_to(tmp_path / "other.toml")
    refused = cli("config", "set", "autonomy", "ask", cwd=tmp_path / "cloned", status=UsageError.exit_code)
    assert "link out of" in refused.stderr
    assert (tmp_path / "other.toml").read_text() == "a = 1"


def test_a_markdown_agent_can_be_turned_off_and_denied_tools(load):
    files = {
        ".headrace/agents/off.md": "---\nenabled: False\n---\nA.",
        ".claude/agents/off.md": "A.",
        ".claude/agents/kid.md": "---\ntools: Bash, Read\nallowed-tools: Read\ndisallowed_tools: Bash\n---\nA.",
    }
    children = load(files=files).revision.children
    assert {name: each.config.active_tools for name, each in children.items()} == {"kid": ("read_file",)}


def test_a_list_that_cannot_be_read_disables_all_of_its_kind(write, tmp_path):
    folder = write(tmp_path / "project", {".claude/agents/kid.md": "A."})
    (folder / ".claude/agents/.disabled").write_text("kid", "utf-16")
    loaded = load_agent(folder)
    assert not loaded.revision.children
    assert "Save it as UTF-8" in str(*loaded.diagnostics)


@pytest.mark.parametrize("name", ["bash", "mine", "kid"])
def test_a_shared_skill_whose_tool_clashes_is_left_out(load, name):
    code = 'import headrace\n@headrace.tool\ndef {}() -> str:\n    "Do it."\n    return ""\n'.format
    skill = {".claude/skills/s/SKILL.md": "Do it.", ".claude/skills/s/tools/t.py": code(name)}
    loaded = load(files=KID | skill | {"tools/own.py": code("mine")})
    assert f"already a tool called {name}" in str(*loaded.diagnostics)
    assert (loaded.revision.skills, [*loaded.tools]) == ((), ["mine"])
