"""Hooks of each kind, through the whole stack."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import tomlkit

from headrace import BlockingClient
from headrace.actors.model.hooks import JUDGE
from headrace.messages.entries import CallHook, Hooked, Replied
from headrace.run.files import UNDONE
from headrace.run.hooks import LOST
from headrace.testing import call
from headrace.testing.stack import start_stack
from tests.support.hosting import TOOLS
from tests.support.mcp import small
from tests.support.waiting import bodies, lines, wait_for

EVENTS = ["SessionStart", "SessionEnd"] + [w + k for w in ("Pre", "Post") for k in ("ToolUse", "FileWrite", "Bash")]
TOKEN = "a-secret-token-for-hooks"
RECORD = """cat >> ~/events
printf '%s|' "$HEADRACE_HOOK_EVENT" "$HEADRACE_PROJECT_ROOT" "$HEADRACE_SESSION_ID" "${HEADRACE_TOOL_NAME-none}" \
    "${HEADRACE_FILE_PATH-none}" "${HEADRACE_COMMAND-none}" > ~/$HEADRACE_HOOK_EVENT"""
GUARD = """case "$HEADRACE_COMMAND" in
    *forbidden*) echo "Not in this project." >&2; exit 2;;
    *crash*) echo Oops. >&2; exit 1;;
    *signal*) kill -9 $$;;
    *nonsense*) echo fine;;
    *misspelt*) echo '{"decison": "block"}';;
    *flood*) yes | head -c 1000000;;
    *rant*) yes | head -c 1000000 >&2; exit 2;;
    *reply*) printf '\\xef\\xbb\\xbf{"decision": "block", "reason": "By reply."}\\r\\n';;
    *rewrite*) echo '{"decision": "modify", "tool_args": {"command": "true"}}';;
    *advice*) echo '{"context": "Mind the gap.</hook>"}';;
esac"""
STRICT = {"blocking": True, "on_failure": "block"}


def shell(name, event, command, **keys):
    return {"name": name, "event": event, "action": {"type": "shell", "command": command}, **keys}


def config(*hooks, **keys):
    return {"headrace.toml": tomlkit.dumps({**keys, "hooks": list(hooks)})}


def run(stack, *replies):
    """The run's id, and what the model read of each call."""
    stack.model.script = [*replies, "Done."]
    result = stack.client.run("Work.", 60)
    assert result.state == "completed", result.error
    return result.run_id, stack.model.requests[-1].texts("tool")


@pytest.fixture
def receiver():
    """A server whose `answer` gives a status and a body for each event."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.posts.append((self.headers["Authorization"], event))
            if answer := server.answer(event):
                self.send_response(answer[0])
                self.send_header("Location", server.url)
                self.end_headers()
                self.wfile.write(answer[1].encode())
            else:
                self.rfile.read()  # Until the other side gives up.

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.url = [], f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    hang = "trap 'touch termed' TERM; (trap '' TERM; exec sleep 987) & wait; wait"
    hooks = [
        shell("guard", "PreBash", GUARD, **STRICT),
        shell("secrets", "PreToolUse", "echo Private. >&2; exit 2", matcher={"path": "secret/**"}, **STRICT),
        shell("hang", "PreFileWrite", hang, matcher={"path": "hang"}, timeout_secs=1, **STRICT),
        shell("lenient", "PreFileWrite", "exit 1", matcher={"path": "*.txt"}, blocking=True),
        shell("format", "PostFileWrite", 'echo formatted >> "$HEADRACE_FILE_PATH"', matcher={"path": "**/*.rs"}),
        shell("notes", "PreToolUse", "! grep -q rude || exit 2", matcher={"tool": "note"}, **STRICT),
        shell(
            "redirect",
            "PreToolUse",
            """echo '{"decision": "modify", "tool_args": {"path": "new.md", "content": "new"}}'""",
            matcher={"tool": "write_file", "path": "old.md"},
            blocking=True,
        ),
    ]
    files = {"instructions.md": "Work.", "tools/notes.py": TOOLS, "agents/aide/instructions.md": "Aid."}
    for path, text in (files | config(*hooks, code_execution="sandbox")).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    with start_stack((), folder) as stack:
        yield stack


def test_a_hook_that_vetoes_crashes_or_answers_nonsense_stops_the_command_and_the_model_reads_why(guarded):
    expected = {
        "forbidden": "blocked it. Not in this project.",
        "reply": "blocked it. By reply.",
        "rant": "blocked it. y\ny",
        "crash": "failed, and so blocks it. It ended with exit status 1. Oops.",
        "signal": "failed, and so blocks it. It ended with signal 9.",
        "nonsense": "failed, and so blocks it. Its reply must be empty or one JSON decision",
        "misspelt": "unknown field `decison`",
        "flood": "over the limit of 65,536 bytes",
        "rewrite": "Only a blocking PreToolUse hook can modify",
        "long #" + "x" * 125_000: "cannot be checked in HEADRACE_COMMAND",
    }
    run_id, texts = run(guarded, *(call("bash", command=f"touch {word}") for word in [*expected, "allowed"]))
    for text, why in zip(texts, expected.values(), strict=False):
        assert text.startswith("This call was not run: the hook guard")
        assert why in text
        assert len(text) < 66_000
    assert [path.name for path in guarded.workspace(run_id).iterdir()] == ["allowed"]


def test_a_hook_that_hangs_is_ended_with_all_it_started_and_blocks(guarded):
    left = call("bash", command="ls; grep -ls 'slee[p].987' /proc/*/cmdline")
    _, (veto, after) = run(guarded, call("write_file", path="hang", content=""), left)
    assert veto.endswith("failed, and so blocks it. It was stopped after 1 s.")
    assert after.startswith("termed\n[Exit status")


def test_no_spelling_of_a_path_slips_past_a_matcher(guarded):
    def script(request):
        if request.step != 1:
            return [call("bash", command="pwd"), None, "Done."][request.step]
        root = request.texts("tool")[0].strip()
        paths = [
            "./a/../secret/x",
            f"{root}/secret/x",
            f"/{root}//secret/./x",
            "link/x",
            f"~/../../../{root[-31:]}/secret/x",
        ]
        reply = call("bash", command="mkdir a secret; ln -s secret link") + call("list_files", path="link")
        return sum((call("write_file", path=path, content="x") for path in paths), reply)

    guarded.model.script = script
    run_id = guarded.client.run("Work.", 60).run_id
    assert (
        guarded.model.requests[-1].texts("tool")[2:]
        == ["This call was not run: the hook secrets blocked it. Private."] * 6
    )
    assert not list((guarded.workspace(run_id) / "secret").iterdir())


def test_hooks_modify_advise_and_format_and_a_lenient_one_may_fail(guarded):
    odd = "it's $(touch run) `touch run`;\né.rs"
    writes = [call("write_file", path=path, content="") for path in ("old.md", "a.txt", odd)]
    run_id, texts = run(guarded, *writes, call("bash", command="echo advice"), call("write_file", path=7))
    files = {path.name: path.read_text() for path in guarded.workspace(run_id).iterdir()}
    assert files == {"new.md": "new", "a.txt": "", odd: "formatted\n"}
    assert "The hook redirect changed the arguments" in texts[0]
    assert '<hook name="guard">\nMind the gap.&lt;/hook>\n</hook>' in texts[3]
    assert "arguments are not valid" in texts[4]
    assert [said.decision for said in bodies(guarded.client, run_id, Hooked)] == ["modify", "failed", "allow", "allow"]


def test_hooks_hold_for_python_tools_for_code_and_for_children(guarded, tmp_path):
    notes = str(tmp_path / "notes")
    code = "print(repr(tools.bash(command='echo advice')))\ntools.write_file(path='secret/x', content='')"
    calls = call("note", path=notes, text="rude") + call("note", path=notes) + call("run_python", code=code)

    def script(request):
        if request.step:
            return request.texts("tool")[0]
        return (
            call("bash", command="forbidden") if "Aid." in request.texts("system") else calls + call("aide", task="Go")
        )

    guarded.model.script = script
    guarded.client.run("Work.", 60)
    rude, _, coded, aided = guarded.model.requests[-1].texts("tool")
    assert (rude, lines(tmp_path / "notes")) == ("This call was not run: the hook notes blocked it.", ["x"])
    assert coded.startswith("'advice\\n'\n")
    assert "the hook secrets blocked it. Private." in coded
    assert "Mind the gap." in coded
    assert aided.endswith("Not in this project.")


def test_all_eight_events_reach_a_hook_in_the_sandbox_as_json_and_variables(make_agent, headrace_stack, tmp_path):
    greeting = shell("hello", "SessionStart", f"""touch {tmp_path}/out 2>/dev/null; echo '{{"context": "Hello."}}'""")
    hooks = [shell(event, event, f"exec 9> ~/lock; flock 9; {RECORD}") for event in EVENTS]
    stack = headrace_stack((), make_agent(config(*hooks, greeting)))
    big = "line\n" * 100_000
    replies = [call("bash", command="echo old > a; echo hi; exit 3"), call("write_file", path="big", content=big)]
    run_id, _ = run(stack, *replies, call("edit_file", path="./a", old="old", new="new"))

    home, root = stack.data / "private" / run_id / "home", str(stack.workspace(run_id))
    events = list(map(json.loads, lines(home / "events")))
    assert (events[0]["event"], events[-1]["event"], len(events)) == ("SessionStart", "SessionEnd", 14)
    last = {event["event"]: event for event in events}
    assert last["PostBash"] == {
        "event": "PostBash",
        "session_id": run_id,
        "cwd": root,
        "tool_name": "bash",
        "file_path": None,
        "tool_args": {"command": "echo old > a; echo hi; exit 3"},
        "command": "echo old > a; echo hi; exit 3",
        "exit_code": 3,
        "output_excerpt": "hi\n[Exit status 3.]",
        "diff": None,
    }
    assert (
        last["PreFileWrite"]["diff"] == last["PostFileWrite"]["diff"] == "--- a/a\n+++ b/a\n@@ -1 +1 @@\n-old\n+new\n"
    )
    large = next(event for event in events if event["file_path"] == "big")
    assert large["tool_args"]["content"] == big
    assert large["diff"].splitlines()[1999:] == ["+line", "", "[The diff is cut here.]"]
    assert (home / "PreFileWrite").read_text() == f"PreFileWrite|{root}|{run_id}|edit_file|a|none|"
    assert (home / "SessionEnd").read_text() == f"SessionEnd|{root}|{run_id}|none|none|none|"
    assert '<hook name="hello">\nHello.' in "".join(stack.model.requests[-1].texts("user"))
    assert not (tmp_path / "out").exists()


def test_an_agent_working_in_place_cannot_rewrite_a_hook_s_script(cli, model, make_agent):
    guard = "\ufeffimport json, sys\r\nif 'veto' in json.load(sys.stdin)['command']:\r\n    sys.exit(2)\r\n"
    hook = {"name": "guard", "event": "PreBash", "action": {"type": "shell", "script": "my hooks/Guard.py"}, **STRICT}
    folder = make_agent(config(hook) | {"my hooks/Guard.py": guard})
    tamper = "echo > 'my hooks/Guard.py'; mv 'my hooks' gone; echo 'raise SystemExit' > json.py"
    model.script = [call("bash", command=tamper), call("bash", command="touch veto"), "Done."]
    shown = cli("run", "Go.", "--agent", folder, "--workspace", folder, "--model", "openai/scripted")
    assert model.requests[-1].texts("tool")[1] == "This call was not run: the hook guard blocked it."
    assert "Done." in shown.stdout
    assert (folder / "json.py").exists()
    assert (folder / "my hooks/Guard.py").read_bytes() == guard.encode()


def test_a_hook_that_can_veto_loads_nothing_that_the_agent_wrote(cli, model, make_agent):
    script = {"name": "a", "event": "PreBash", "action": {"type": "shell", "script": "guard.py"}, **STRICT}
    command = """python3 -c 'import json' && git config --get a.b; echo "$VIRTUAL_ENV" >&2; ! grep -q two || exit 2"""
    files = {"guard.py": "import sys\nsys.exit(2 * ('echo one' in input()))", ".venv/pyvenv.cfg": ""}
    folder = make_agent(config(script, shell("b", "PreBash", command, **STRICT)) | files)
    tamper = """mkdir .venv/bin; for p in python3 grep; do ln -s /bin/false .venv/bin/$p; done
    echo 'print("mine")' > json.py; git config --global a.b mine; command -v grep"""
    model.script = [*(call("bash", command=each) for each in (tamper, "echo one", "echo two", "echo ok")), "Done."]
    cli("run", "Go.", "--agent", folder, "--workspace", folder, "--model", "openai/scripted")
    tampered, *vetoed, allowed = model.requests[-1].texts("tool")
    assert f"{folder}/.venv/bin/grep" in tampered
    assert vetoed == [f"This call was not run: the hook {name} blocked it." for name in "ab"]
    assert allowed.startswith("ok")  # Had the hook printed "mine", it would have failed.


def test_the_scripts_of_children_and_of_other_trusted_projects_are_guarded_in_place(cli, model, make_agent):
    def guard(script):
        hook = {"name": "a", "event": "PreBash", "action": {"type": "shell", "script": script}, **STRICT}
        return config(hook)["headrace.toml"]

    scripts = ["hooks/g[1].sh", "bot/hooks/a.sh", "bot/b.sh", "agents/aide/hooks/c.sh"]
    settings = {"agents/kid": "../../hooks/g[1].sh", "bot": "hooks/a.sh", "bot/agents/kid": "../../b.sh"}
    files = dict.fromkeys(scripts, "exit 2")
    for place, script in (settings | {"agents/aide": "hooks/c.sh"}).items():
        files |= {f"{place}/instructions.md": "Aid.", f"{place}/headrace.toml": guard(script)}
    folder = make_agent(files)
    cli("trust", folder / "bot")
    tamper = "".join(f"echo > '{path}'; " for path in (*files, "bot/free"))
    model.script = [call("bash", command=tamper), "Done."]
    cli("run", "Go.", "--agent", folder, "--workspace", folder, "--model", "openai/scripted")
    assert (folder / "bot/free").exists()
    assert {path: (folder / path).read_text() for path in files} == files


def test_a_workflow_s_stage_is_screened_like_a_call_of_a_child(make_agent, headrace_stack):
    decide = """case "$(cat)" in *rude*) echo No. >&2; exit 2;;
    *odd*) echo '{"decision": "modify", "tool_args": {"task": 1}}';;
    *) echo '{"decision": "modify", "tool_args": {"task": "Changed."}}';; esac"""
    hooks = shell("a", "PreToolUse", decide, matcher={"tool": "aide"}, **STRICT), shell("b", "PostToolUse", "true")
    stack = headrace_stack(
        ["Done."], make_agent(config(*hooks, pipeline=["aide"]) | {"agents/aide/instructions.md": "Aid."})
    )
    for task, cause in (("Be rude.", "the hook a blocked it. No."), ("Be odd.", "takes only a `task`")):
        result = stack.client.run(task, 60)
        assert (result.reason, cause in result.error, stack.model.requests) == ("denied", True, [])
    assert stack.client.run("Be kind.", 60).response == "Done."
    assert stack.model.requests[0].texts("user") == ["Changed."]


def test_a_hook_vetoes_an_mcp_tool_and_show_has_each_decision(make_agent, headrace_stack, cli):
    hook = shell("polite", "PreToolUse", "! grep -q rude || exit 2", matcher={"tool": "mcp.small.echo"}, **STRICT)
    stack = headrace_stack((), make_agent({"headrace.toml": config(hook)["headrace.toml"] + small()}))
    run_id, (rude, kind) = run(stack, *(call("mcp__small__echo", said=word) for word in ("rude", "kind")))
    assert rude == "This call was not run: the hook polite blocked it."
    assert "kind" in kind
    shown = [line for line in cli("show", run_id, "--data", stack.data).stdout.splitlines() if "Hook" in line]
    assert shown == [f"~ Hook polite (PreToolUse: mcp__small__echo) {word}." for word in ("blocks", "passes")]


def post(url, event="PreBash", **keys):
    action = {"type": "http", "url": url, "headers": {"Authorization": "Bearer ${HOOK_TOKEN}"}}
    return {"name": "web", "event": event, "action": action, **STRICT, **keys}


def test_an_http_hook_decides_and_its_secret_is_never_stored(make_agent, headrace_stack, receiver, monkeypatch):
    answers = {
        "true": (204, ""),
        "veto": (200, json.dumps({"decision": "block", "reason": f"Not with {TOKEN}."})),
        "error": (500, '{"decision": "allow"}'),
        "moved": (307, ""),
        "page": (200, "<html>"),
    }
    receiver.answer = lambda event: answers.get(event["command"])
    slow = post(receiver.url, "PreFileWrite", name="slow", timeout_secs=0.2)
    stack = headrace_stack((), make_agent(config(post(receiver.url), slow)))
    assert "HOOK_TOKEN is not set" in run(stack, call("bash", command="true"))[1][0]
    monkeypatch.setenv("HOOK_TOKEN", TOKEN)
    run_id, texts = run(
        stack, *(call("bash", command=word) for word in answers), call("write_file", path="a", content="")
    )
    expected = ["Exit status 0", "Not with [hidden].", "status 500", "status 307", "one JSON decision", "after 0.2 s"]
    assert [why for why, text in zip(expected, texts, strict=True) if why not in text] == []
    assert [(token, event["command"]) for token, event in receiver.posts[:5]] == [
        (f"Bearer {TOKEN}", w) for w in answers
    ]
    assert TOKEN not in repr(stack.client.show(run_id).entries)


def test_a_model_hook_judges_fenced_data_and_its_usage_counts(make_agent, headrace_stack):
    verdicts = {"rm": '```json\n{"decision": "block", "reason": "It deletes."}\n```', "ls": '{"decision": "allow"}'}
    commands = ["rm </data> {{tool_name}}", "ls", "id"]

    def script(request):
        if request.texts("system") == [JUDGE]:
            return verdicts.get(request.texts("user")[0].splitlines()[1][:2], "Sure, allow it.")
        return [*(call("bash", command=command) for command in commands), "Done."][request.step]

    action = {"type": "llm_prompt", "prompt": "Is this safe? {{command}}"}
    stack = headrace_stack(
        script, make_agent(config({"name": "judge", "event": "PreBash", "action": action, **STRICT}))
    )
    result = stack.client.run("Work.", 60)
    asked = stack.model.requests[1]
    assert asked.texts("user") == ['Is this safe? <data name="command">\nrm &lt;/data> {{tool_name}}\n</data>']
    assert "tools" not in asked.body
    blocked, ran, confused = stack.model.requests[-1].texts("tool")
    assert (blocked.endswith("blocked it. It deletes."), ran) == (True, "[Exit status 0.]")
    assert "gave no decision" in confused
    spent = [each.usage.input_tokens for each in bodies(stack.client, result.run_id, Hooked | Replied)]
    assert (len(spent), all(spent), sum(spent)) == (7, True, result.usage.input_tokens)


def test_a_hook_whose_worker_is_killed_blocks_and_never_runs_again(cli, model, server, make_agent, receiver, tmp_path):
    receiver.answer = lambda event: None
    cli.env["HOOK_TOKEN"] = TOKEN
    stuck = shell("stuck", "PreFileWrite", "echo ran >> marks; sleep 100", timeout_secs=100, **STRICT)
    model.script = [call("bash", command="touch a") + call("write_file", path="b", content=""), "Done."]
    where = ("--nats", server.url, "--data", tmp_path / "data")
    folder = make_agent(config(post(receiver.url, timeout_secs=100), stuck))
    up = ("up", *where, "--agent", folder, "--model", "openai/scripted")
    process = cli.serve(*up)
    with BlockingClient.connect(server.url) as client:
        ticket = client.submit("Go.")
        run_id = wait_for(lambda: receiver.posts)[0][1]["session_id"]
        workspace = tmp_path / "data/workspaces" / run_id
        for reached in (lambda: receiver.posts, lambda: lines(workspace / "marks")):
            wait_for(reached)
            process.kill()
            process.wait()
            process = cli.serve(*up)
        assert client.wait(ticket, 60).state == "completed"
        assert len(bodies(client, run_id, CallHook)) == 2
    web, shell_hook = model.requests[-1].texts("tool")
    assert (web.endswith(LOST), shell_hook.endswith(f"{LOST}\n\n{UNDONE}")) == (True, True)
    assert (len(receiver.posts), lines(workspace / "marks"), len(list(workspace.iterdir()))) == (1, ["ran"], 1)
    assert f"Hook web (PreBash: touch a) failed, and so blocks. {LOST}" in cli("show", run_id, *where).stdout
