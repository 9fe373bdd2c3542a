import os

import pytest

from headrace import Agent, SandboxPolicy
from headrace.agent.folder import load_agent
from headrace.config.secrets import expand
from headrace.errors import SetupError
from headrace.messages.base import encode


def hook(name, command="true", more=""):
    return (
        f'[[hooks]]\nname = "{name}"\nevent = "PreBash"\naction = {{type = "shell", command = "{command}"}}\n{more}\n'
    )


@pytest.fixture
def load(make_agent, write, home):
    def load_layers(project="", shared="", dotenv="", **options):
        write(home, {"config.toml": shared})
        return load_agent(make_agent({"headrace.toml": project, ".env": dotenv}), **options)

    return load_layers


def test_each_layer_overrides_those_below_it(load, monkeypatch):
    given, models = {}, [load().revision.config.model]
    for layer, text in (("shared", 'model = "a/global"'), ("project", 'model = "a/project"')):
        given[layer] = text
        models.append(load(**given).revision.config.model)
    given["dotenv"] = "HEADRACE_MODEL=a/dotenv"
    models.append(load(**given).revision.config.model)
    monkeypatch.setenv("HEADRACE_MODEL", "a/env")
    models += [load(**given).revision.config.model, load(**given, model="a/cli").revision.config.model]
    assert models == [None, "a/global", "a/project", "a/dotenv", "a/env", "a/cli"]
    assert load(**given, model=None).revision.config.model == "a/env"


def test_sections_merge_by_their_rules(load, monkeypatch):
    shared = f"""fallback_models = ["a/one", "a/two"]
        sandbox = {{writable_roots = ["/a", "/b"], deny_network = false, idle_secs = 5}}
        approval.require = ["bash", "refund"]
        web_search = {{provider = "brave", api_key_env = "BRAVE_KEY", max_results = 3}}
        mcp.servers.both = {{command = "old", args = ["x"]}}
        mcp.servers.global = {{command = "g"}}
        mcp.servers.off = {{command = "g"}}
        {hook("first")}{hook("both", "old")}{hook("off")}"""
    project = f"""fallback_models = ["a/three"]
        sandbox = {{writable_roots = ["/b", "/c"], deny_network = true}}
        approval.require = ["write_file"]
        web_search.provider = "tavily"
        mcp.servers.both = {{command = "new"}}
        mcp.servers.off = {{enabled = false}}
        {hook("own")}{hook("both", "new")}[[hooks]]\nname = "off"\nenabled = false"""
    monkeypatch.setenv("HEADRACE_SANDBOX_WRITABLE_ROOTS", "/d e:/a")
    loaded = load(project, shared)
    config = loaded.revision.config
    assert loaded.diagnostics == ()
    assert config.fallback_models == ("a/three",)
    assert config.sandbox == SandboxPolicy(writable_roots=("/a", "/b", "/c", "/d e"), idle_secs=5)
    assert config.approval.require == ("bash", "refund", "write_file")
    assert (config.web_search.api_key_env, config.web_search.max_results) == (None, 3)
    servers = {name: (each.command, each.args) for name, each in config.mcp.servers.items()}
    assert servers == {"global": ("g", ()), "both": ("new", ())}
    hooks = [(each.name, each.action.command) for each in config.hooks]
    assert hooks == [("first", "true"), ("own", "true"), ("both", "new")]


def test_agent_py_is_above_the_global_file_even_where_it_repeats_a_default(write, home):
    write(home, {"config.toml": "temperature = 1\n[sandbox]\ndeny_network = false"})
    config = load_agent(Agent(sandbox=SandboxPolicy(deny_network=True))).revision.config
    assert (config.sandbox.deny_network, config.temperature) == (True, 1)
    assert load_agent(Agent(), shared=False).revision.config.temperature is None


def test_a_variable_redirects_the_project_file_even_with_no_project(load, write, tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_CONFIG", str(tmp_path / "autre é.toml"))
    with pytest.raises(SetupError, match=r"autre é\.toml: cannot be read"):
        load_agent()
    write(tmp_path, {"autre é.toml": "temperature = 1"})
    for loaded in (load("max_tokens = 5"), load_agent()):
        assert (loaded.revision.config.temperature, loaded.revision.config.max_tokens) == (1, None)


@pytest.mark.parametrize("word", ["0", "false", "OFF", "no"])
def test_a_switch_turns_the_env_file_off(load, monkeypatch, word):
    monkeypatch.setenv("HEADRACE_DOTENV", word)
    assert load(dotenv="HEADRACE_MODEL=a/b").revision.config.model is None


def test_variables_set_keys_and_no_secret_reaches_the_revision_or_the_process(load):
    before = dict(os.environ)
    revision = load(
        dotenv="""export HEADRACE_SANDBOX=off
        HEADRACE_SANDBOX_NETWORK=Allow # for pip
        HEADRACE_AUTONOMY="Balanced"
        HEADRACE_SELF_REVIEW=auto
        PASSWORD=hunter2
        HEADRACE_SEARXNG_URL=https://me:${PASSWORD}@search.example"""
    ).revision
    config = revision.config
    assert (config.sandbox.backend, config.sandbox.deny_network) == ("local", False)
    assert (config.autonomy, config.self_review, config.web_search.provider) == ("balanced", "auto", "searxng")
    assert b"hunter2" not in encode(revision)
    assert dict(os.environ) == before
    search = load(dotenv="HEADRACE_SEARXNG_URL=http://s\nHEADRACE_WEB_SEARCH_PROVIDER=brave").revision.config.web_search
    assert (search.provider, search.base_url) == ("brave", None)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('modle = "a/b"', ("error", "modle", "modle", "model")),
        ('on_busy = "stear"', ("error", "on_busy", "on_busy", "steer")),
        ('[mcp.servers.x]\ncomand = "a"', ("error", "mcp.servers.x", "comand", "command")),
        ('[mcp.servers.x]\ncommand = "a"\nargs = 1', ("error", "mcp.servers.x", "args", None)),
        (hook("h", more="timeout_sec = 1"), ("error", "hooks.h", "timeout_sec", "timeout_secs")),
        (hook("h").replace("PreBash", "prebash"), ("error", "hooks.h", "event", "PreBash")),
        ("[update]\nmode = 'auto'", ("warning", "update", "update", None)),
        ("[providers]", ("warning", "providers", "providers", None)),
        ("[skills]", ("warning", "skills", "skills", None)),
        ("[commands]", ("warning", "commands", "commands", None)),
        ("schema_version = 2", ("warning", "schema_version", None, None)),
    ],
    ids=range(11),
)
def test_a_broken_part_is_reported_and_the_rest_applies(load, caplog, text, expected):
    loaded = load(f'temperature = 1\n{text}\n[mcp.servers.good]\ncommand = "a"\n{hook("good")}')
    (found,) = loaded.diagnostics
    assert (found.level, found.entry, found.field, found.suggestion) == expected
    assert found.file.endswith("helper/headrace.toml")
    assert str(found) in caplog.text
    config = loaded.revision.config
    assert (config.temperature, [*config.mcp.servers], [each.name for each in config.hooks]) == (1, ["good"], ["good"])


def test_a_broken_server_does_not_bring_back_the_global_one(load):
    loaded = load(
        '[mcp.servers.x]\ncommand = "a"\nallow_tool = ["read"]', 'name = "all"\n[mcp.servers.x]\ncommand = "a"'
    )
    assert (loaded.revision.config.mcp.servers, loaded.revision.name) == ({}, "helper")
    assert [each.entry for each in loaded.diagnostics] == ["name", "mcp.servers.x"]


@pytest.mark.parametrize("layer", ["project", "shared"])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[sandbox", "not valid TOML"),
        ('[sandbox]\ndeny_network = "yes"', "sandbox.deny_network: Expected `bool`"),
        ("[sandbx]\ndeny_network = true", "Did you mean `sandbox`"),
        ("[security]\ndeny_network = true", "security"),
        ("[approval]\nrequires = ['bash']", "Did you mean `require`"),
        ("[approval]\nrequire = ['bsh']", "Did you mean 'bash'"),
        ("[[approval]]\nrequire = ['bash']", "approval: Expected `object`"),
        ('autonomy = "asks"', "Did you mean `ask`"),
        ('Autonomy = "ask"', "Did you mean `autonomy`"),
        ('[web_search]\nautonomy = "ask"', "another section"),
        ('[mcp.servers.x]\ncommand = "a"\nautonomy = "ask"', "unknown field `autonomy`"),
        ("max_cost = 1", "Did you mean `limits"),
        ("[limits.run]\nmax_steps = -1", "limits.run.max_steps"),
        ('active_tool = ["bash"]', "Did you mean `active_tools`"),
        ("[verification]\ntest = 'make'", "verification.test"),
        ("[verifcation]\ntest = ['make']", "Did you mean `verification`"),
        (hook("h", more="blocking = true\ntimeout_secs = 'a'"), "hooks.h.*timeout_secs"),
        (hook("h", more="blockng = true"), "Did you mean `blocking`"),
        (hook("h", more="blocking = true").replace("[[hooks]]", "[[hook]]"), "Did you mean `hooks`"),
        (hook("h", more="blocking = true").replace("[[hooks]]", "[hooks]"), "Expected `array`"),
    ],
    ids=range(20),
)
def test_nothing_starts_if_what_is_broken_would_have_restricted_the_agent(load, layer, text, message):
    with pytest.raises(SetupError, match=message):
        load(**{layer: text})


@pytest.mark.parametrize(
    "line", ["HEADRACE_AUTONOMY=never", "HEADRACE_AUTONMY=ask", "HEADRACE_SANDBOX=maybe", 'HEADRACE_AUTONOMY="ask']
)
def test_nor_if_such_a_variable_is_broken(load, line):
    with pytest.raises(SetupError, match=r"\.env"):
        load(dotenv=line)


def test_a_broken_line_of_the_env_file_is_named_and_not_shown(load):
    loaded = load(dotenv="A=1\n\nsk-secret and more\nHEADRACE_MODEL=a/b\nHEADRACE_HOME=/elsewhere")
    assert [each.entry for each in loaded.diagnostics] == ["line 3", "line 5"]
    assert "sk-secret" not in str(loaded.diagnostics)
    assert loaded.revision.config.model == "a/b"


def test_references_are_filled_in_from_the_environment(monkeypatch):
    monkeypatch.setenv("SET", "${OTHER}")
    assert expand("${SET} ${UNSET_HERE:-b} $${SET} $SET") == "${OTHER} b ${SET} $SET"
    with pytest.raises(SetupError, match="UNSET_HERE is not set"):
        expand("${UNSET_HERE}")
