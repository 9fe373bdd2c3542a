import dataclasses
import enum
from typing import Literal

import msgspec
import pydantic
import pytest

import headrace
from headrace import Agent
from headrace.agent.folder import load_agent, read_config
from headrace.errors import SetupError, UsageError
from headrace.messages.config import Config
from headrace.messages.output import parse_output
from headrace.messages.schemas import schema_of, typed

TOML = """
name = "same"
temperature = 0.5
active_tools = ["bash"]
stop_when = { any = [{ steps = 4 }, { tool_result = "bash" }] }
[limits]
max_steps = 7
[approval]
require = ["write_*", { tool = "bash", arguments = { command = "rm " } }]
"""
ONE, TWO = Agent(name="one"), Agent(name="two")


def source(keywords, before=""):
    return f"import headrace\n{before}\nagent = headrace.Agent({keywords})\n"


def nothing(scope):
    return None


def pay(amount: int, account: str = "live") -> str:
    return "paid"


def names(agent):
    return [tool.name for tool in agent.revision.tools]


def test_keywords_as_dicts_or_structs_give_the_revision_that_the_toml_gives(make_agent):
    common = {"name": "same", "instructions": "Help.", "temperature": 0.5, "active_tools": ["bash"]}
    plain = Agent(
        **common,
        stop_when=[{"steps": 4}, {"tool_result": "bash"}],
        limits={"max_steps": 7},
        approval={"require": ["write_*", {"tool": "bash", "arguments": {"command": "rm "}}]},
    )
    structs = Agent(
        **common,
        stop_when=headrace.StopWhen(any=(headrace.StopWhen(steps=4), headrace.StopWhen(tool_result="bash"))),
        limits=headrace.Limits(max_steps=7),
        approval=headrace.Approval(require=("write_*", headrace.Rule("bash", {"command": "rm "}))),
    )
    revision = load_agent(make_agent({"headrace.toml": TOML})).revision
    assert load_agent(plain).revision == load_agent(structs).revision == revision
    assert revision.code is None


def test_every_public_name_can_be_imported():
    assert all(getattr(headrace, name) for name in headrace.__all__)
    assert set(Config.__struct_fields__) < set(Agent.__struct_fields__)


def test_agent_py_needs_no_other_file_and_its_settings_are_the_folders(make_agent):
    folder = make_agent({"agent.py": source('name="coded", instructions="Hi.", sandbox={"timeout_secs": 5}')})
    (folder / "instructions.md").unlink()
    revision = load_agent(folder).revision
    assert (revision.name, revision.instructions, revision.config.sandbox.timeout_secs) == ("coded", "Hi.", 5)
    assert read_config(folder) == revision.config


def test_the_code_hash_follows_agent_py_and_what_it_imports_and_not_the_folders_place(make_agent):
    files = {
        "agent.py": source(
            'name="a", setup=begin, tools=[pay]', "from .lib.hooks import begin\nfrom .tools.t import pay"
        ),
        "lib/hooks.py": "from .rates import RATE\ndef begin(scope): pass\n",
        "lib/rates.py": "RATE = 1\n",
        "tools/t.py": "import headrace\n@headrace.tool\ndef pay(): pass\n",
        "test_agent.py": "",
    }

    def code(changed, name):
        edited = {path: text + "# edited\n" * (path == changed) for path, text in files.items()}
        return load_agent(make_agent(edited, name)).revision.code

    codes = [code(path, f"copy{n}") for n, path in enumerate(files)]
    assert len(set(codes)) == len(files)
    assert code(None, "elsewhere") == codes[-1]


def test_an_agent_has_code_whenever_a_host_has_work_for_it():
    agents = [Agent(memory="person"), Agent(memory="shared"), Agent(stop_when=nothing), Agent(setup=nothing)]
    revisions = [load_agent(agent).revision for agent in (*agents, Agent(tools=[pay]))]
    assert len({revision.code for revision in revisions} - {None}) == 5
    assert [revision.callbacks for revision in revisions] == [("recall",), ("recall",), ("stop",), ("setup",), ()]


def test_the_tools_follow_the_settings(make_agent):
    skill = {"skills/s/SKILL.md": "Pay.", "skills/s/tools/t.py": "import headrace\n@headrace.tool\ndef pay(): pass"}
    toml = 'human_input = false\nmemory = "person"\ncode_execution = "sandbox"'
    loaded = load_agent(make_agent(skill | {"headrace.toml": toml}))
    assert names(loaded)[5:] == ["load_skill", "unload_skill", "remember", "run_python", "pay"]
    assert names(load_agent(Agent(agents=[ONE])))[5:] == ["ask_human", "request_approval", "one"]
    assert "one" in names(load_agent(Agent(route=[ONE])))
    assert "one" not in names(load_agent(Agent(pipeline=[ONE, ONE])))


def test_children_inherit_what_they_leave_unsaid_and_an_override_reaches_all(make_agent):
    parent = 'model = "big"\nhuman_input = false\n[models.big]\nmodel = "openai/b"\n[sandbox]\ntimeout_secs = 9'
    folder = make_agent(
        {
            "headrace.toml": parent,
            "agents/Plain One/instructions.md": "A.",
            "agents/own/headrace.toml": 'model = "openai/own"\n[sandbox]\nidle_secs = 3',
            "agents/own/agent.py": source('agents=[headrace.Agent(name="inner")]'),
            "agents/__pycache__/x.pyc": "",
        }
    )
    configs = {agent.revision.name: agent.revision.config for agent in load_agent(folder).tree()}
    assert {name: (config.model, config.sandbox.timeout_secs) for name, config in configs.items()} == {
        "helper": ("big", 9),
        "helper--plain-one": ("big", 9),
        "helper--own": ("openai/own", 120),
        "helper--own--inner": ("openai/own", 120),
    }
    assert all("big" in config.models and not config.human_input for config in configs.values())
    overridden = [agent.revision.config for agent in load_agent(folder, model="openai/x", sandbox="local").tree()]
    assert {(config.model, config.sandbox.backend) for config in overridden} == {("openai/x", "local")}


def test_a_parents_rule_may_name_a_childs_tool():
    agent = Agent(agents=[Agent(name="clerk", tools=[pay])], approval={"require": ["pay"]})
    assert load_agent(agent).revision.config.approval.require == ("pay",)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"loop": nothing, "model": "openai/m"}, "`loop`.*`model`"),
        ({"loop": nothing, "fallback_models": ["openai/m"]}, "`loop`.*`fallback_models`"),
        ({"pipeline": [ONE], "route": [TWO]}, "`pipeline` and `route`"),
        ({"pipeline": [ONE], "on_complete": lambda scope, answer: None}, "`pipeline`.*`on_complete`"),
        ({"pipeline": [ONE], "tools": [pay]}, "`pipeline`.*`tools`"),
        ({"choose": nothing}, "`choose` needs `route`"),
        ({"parallel": [ONE], "output": list[int]}, "`parallel`.*`output`"),
        ({"parallel": [ONE, ONE]}, "'one' twice"),
        ({"pipeline": ["absent"]}, "`pipeline` names 'absent'.*`agents`"),
        ({"pipeline": ONE}, "must be a list"),
        ({"agents": [Agent()]}, "with a `name`"),
        ({"agents": [ONE, Agent(name="one")]}, "already a tool called one"),
        ({"agents": [Agent(name="bash")]}, "already a tool called bash"),
        ({"agents": [Agent(name="one", pools={"host": "x"})]}, "agent one: .*`pools`"),
        ({"tools": [ONE]}, "`tools`.*`agents`"),
        ({"tools": [lambda: 1]}, "needs another name"),
        ({"tool_choice": "bash", "active_tools": ["read_file"]}, "`tool_choice`.*`active_tools`"),
        ({"stop_when": {"all": [{"steps": 1}, {"tool_result": "done"}]}}, "`stop_when`.*'done'"),
        ({"stop_when": {"custom": "mine"}}, "`stop_when`.*no function"),
        ({"stop_when": {"steps": 1, "tool_result": "bash"}}, "exactly one"),
        ({"approval": {"require": ["Bash"]}}, "gates nothing. Did you mean 'bash'"),
        ({"approval": {"require": [{"tool": "bash", "arguments": {"cmd": "rm"}}]}}, "cmd.*bash takes command"),
        (
            {"tools": [pay], "approval": {"require": [{"tool": "pay", "arguments": {"account": "live"}}]}},
            "matches the default of `account`",
        ),
        ({"output_schema": {"type": "thing"}}, "not a JSON Schema"),
        ({"output": {"type": "thing"}}, "not a JSON Schema"),
        ({"output": ["yes", "no"]}, "Literal"),
        ({"output": int, "output_schema": {"type": "integer"}}, "`output` and `output_schema`"),
        ({"code_execution": "anthropic", "model": "openai/m"}, "`code_execution.*`model`"),
        ({"limits": {"max_step": 3}}, "Did you mean `max_steps`"),
        ({"limits": headrace.Limits(max_steps=0)}, "limits.max_steps"),
        ({"provider_options": {"a": object()}}, "`provider_options` must be plain data"),
        ({"on_complete": nothing}, r"`on_complete` must be a function that takes \(scope, answer\)"),
        ({"setup": [nothing, "ls"]}, "`setup` must be a function"),
        ({"memory": True}, "`memory` must be"),
        ({"instructions": nothing}, "`system_prompt`"),
        ({"on_compete": nothing}, "Did you mean `on_complete`"),
    ],
)
def test_an_invalid_combination_fails_at_start_and_names_the_options(keywords, message):
    with pytest.raises(SetupError, match=message):
        load_agent(Agent(**keywords))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"headrace.toml": "human_input = false", "agent.py": source("human_input=True")},
            "`human_input` is set in both headrace.toml and agent.py",
        ),
        ({"agent.py": source('instructions="Hi."')}, "instructions.md and `instructions`"),
        ({"headrace.toml": 'model = "openai/m"', "agent.py": source("loop=lambda scope: 1")}, "`loop`.*`model`"),
        ({"agent.py": "x = 1"}, "must set `agent = "),
        ({"agent.py": source("modl=1")}, "agent.py, line 3: Agent has no option `modl`"),
        ({"agents/a/notes.txt": ""}, "agents/a is not an agent"),
        ({"agent.py": source("", "headrace.tool(timeout=3)")}, "no option `timeout`"),
        ({"agent.py": source("", "headrace.tool(timeout_secs=0)")}, "above 0"),
        ({"agent.py": source("", "headrace.tool(approval='yes')")}, "True, False or a function"),
        (
            {"tools/t.py": "import headrace\n@headrace.tool(approval=lambda total: 1)\ndef pay(amount: int): pass"},
            "`approval` of the tool pay.*'total'.*scope, amount",
        ),
    ],
    ids=range(10),
)
def test_a_fault_in_agent_py_is_named(make_agent, files, message):
    with pytest.raises(SetupError, match=message):
        load_agent(make_agent(files))


def test_an_agent_that_contains_itself_is_refused(make_agent):
    folder = make_agent({"agents/.keep": ""})
    (folder / "agents" / "again").symlink_to(folder)
    with pytest.raises(SetupError, match="nested deeper"):
        load_agent(folder)


class Mood(enum.Enum):
    GLAD = "glad"


class Tree(msgspec.Struct):
    below: "list[Tree]"


@dataclasses.dataclass
class Point:
    x: int


class Person(pydantic.BaseModel):
    mood: Mood


@pytest.mark.parametrize(
    ("kind", "text", "value", "wrong"),
    [
        (Tree, '{"below": [{"below": []}]}', Tree([Tree([])]), '{"below": [1]}'),
        (list[Point], '[{"x": 1.0}]', [Point(1)], '[{"x": "1"}]'),
        (Person, '{"mood": "glad"}', Person(mood=Mood.GLAD), '{"mood": "sad"}'),
        (list[Person], '[{"mood": "glad"}]', [Person(mood=Mood.GLAD)], "[{}]"),
        (Mood, "glad", Mood.GLAD, "sad"),
        (Literal["yes", "no"], '"no"', "no", "maybe"),
        ({"type": "integer"}, "3", 3, "three"),
    ],
)
def test_a_type_gives_a_schema_and_comes_back_from_an_answer(kind, text, value, wrong):
    schema = schema_of(kind)
    assert "$ref" not in schema
    assert typed(parse_output(text, schema)[0], kind) == value
    assert parse_output(wrong, schema)[1]


def test_a_type_that_json_cannot_hold_is_refused():
    with pytest.raises(UsageError, match="cannot be made into a JSON Schema"):
        schema_of(type(headrace))
