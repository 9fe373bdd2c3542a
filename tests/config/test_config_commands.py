import json
import os
import pty
import re
import tomllib
from pathlib import Path

import jsonschema
import pytest

from headrace.config import reference
from headrace.config.editing import set_key
from headrace.config.masking import masked
from headrace.config.schema import json_schema
from headrace.config.variables import VARIABLES
from headrace.errors import UsageError

ROOT = Path(__file__).parents[2]


def test_the_view_names_each_values_layer_and_file_and_hides_secrets(cli, make_agent, write, home):
    write(home, {"config.toml": "[limits]\nmax_steps = 9"})
    toml = 'modle = 1\nprovider_options = {api_key = "hunter2"}'
    code = "import headrace\nagent = headrace.Agent(temperature=1)"
    folder = make_agent(
        {"headrace.toml": toml, "agent.py": code, ".env": "HEADRACE_AUTONOMY=ask\nHEADRACE_SANDBOX=off"}
    )
    cli.env["HEADRACE_SANDBOX"] = "on"
    view = cli.json("config", "--agent", folder, "--model", "a/b", "--defaults")
    found = {each["key"]: (each["value"], each["layer"], each["file"]) for each in view["settings"]}
    assert found.pop("history") == (True, "default", "")
    assert {key: each for key, each in found.items() if each[1] != "default"} == {
        "limits.max_steps": (9, "global", str(home / "config.toml")),
        "provider_options": ({"api_key": "***"}, "project", str(folder / "headrace.toml")),
        "temperature": (1, "project", "agent.py"),
        "autonomy": ("ask", ".env", f"HEADRACE_AUTONOMY in {folder / '.env'}"),
        "sandbox.backend": ("default", "environment", "HEADRACE_SANDBOX"),
        "model": ("a/b", "command line", "--model"),
    }
    text = cli("config", "--agent", folder).stdout
    assert re.search(r"(?s)limits.max_steps = 9  # global: .*Did you mean `model`", text)
    assert "hunter2" not in text


def test_validate_fails_on_an_error_until_set_and_edit_have_led_to_the_file(cli, make_agent, home):
    folder = make_agent({"headrace.toml": "future = 1\n[limits]\nmax_steps = 0"})
    report = cli.json("config", "validate", "--agent", folder, status=3)
    assert [each["level"] for each in report["diagnostics"]] == ["warning", "fatal"]
    assert "limits.max_steps" in cli("config", "validate", cwd=folder, status=3).stdout
    cli("config", "set", "limits.max_steps", "3", "--agent", folder)
    assert "are valid" in cli("config", "validate", "--agent", folder).stdout
    assert cli("config", "edit", "--global").stdout == f"{home / 'config.toml'}\n"


def test_edit_opens_the_editor_at_a_terminal_and_checks_what_it_saved(cli, home):
    cli.env["VISUAL"] = "echo 'modle = 1' >>"
    ours, theirs = pty.openpty()
    assert "Did you mean `model`" in cli("config", "edit", "--global", stdin=theirs, status=3).stdout
    assert (home / "config.toml").read_text() == "modle = 1\n"
    os.close(ours)
    os.close(theirs)


def test_set_keeps_the_rest_of_the_file_and_refuses_a_wrong_value(tmp_path):
    path = tmp_path / "headrace.toml"
    path.write_bytes(b"\xef\xbb\xbf# Ours.\r\n[limits]\r\nmax_steps = 5  # Enough.\r\n")
    set_key(path, "limits.max_steps", "6", for_all=False)
    assert path.read_bytes() == b"\xef\xbb\xbf# Ours.\r\n[limits]\r\nmax_steps = 6  # Enough.\r\n"
    changes = {"model": "a/b", "description": "12", "approval.require": '["bash"]', "mcp.servers.x.command": "a b"}
    for key, text in changes.items():
        set_key(path, key, text, for_all=False)
    saved = path.read_text("utf-8-sig")
    assert tomllib.loads(saved) == {
        "model": "a/b",
        "description": "12",
        "limits": {"max_steps": 6},
        "approval": {"require": ["bash"]},
        "mcp": {"servers": {"x": {"command": "a b"}}},
    }
    for key, text in (("limits.max_step", "1"), ("autonomy", "never"), ("model.x", "1"), ("a b", "1"), ("name", "x")):
        with pytest.raises(UsageError):
            set_key(path, key, text, for_all=True)
    assert path.read_text("utf-8-sig") == saved


def test_what_looks_like_a_secret_is_masked_and_references_are_not():
    given = {
        "headers": {"X-A": "hunter2", "Authorization": "Bearer ${TOKEN}"},
        "env": {"A": "${A:-hunter2}"},
        "args": ["--api-key", "hunter2", "--token=hunter2", "postgres://me:hunter2@db/x", "--verbose"],
        "url": "https://example.com/mcp?k=hunter2",
        "key_env": "MY_KEY",
    }
    shown = json.dumps(masked(given))
    assert "hunter2" not in shown
    assert all(text in shown for text in ("Bearer ${TOKEN}", "--verbose", "MY_KEY", "example.com/mcp"))


def test_the_schema_takes_the_examples_and_not_a_misspelling(cli):
    schema = cli.json("config", "schema")
    assert schema == json.loads(json.dumps(json_schema()))
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    for path in (ROOT / "examples").rglob("headrace.toml"):
        validator.validate(tomllib.loads(path.read_text()) | {"schema_version": 1})
    assert not validator.is_valid({"limits": {"max_step": 1}})


def test_the_page_lists_each_key_and_variable_as_it_is_now():
    page = (ROOT / "docs/configuration.md").read_text()
    assert page == reference.rewritten(page), "Run `make docs`."
    assert [key for key, (*_, text) in reference.keys().items() if not text] == []
    sources = (path.read_text() for folder in ("headrace", "actors") for path in (ROOT / folder).rglob("*.py"))
    read = {
        name for text in sources for name in re.findall(r'(?:environ\.get\(|envvar=)"((?:HEADRACE|NATS)_\w+)', text)
    }
    assert read <= VARIABLES.keys()
