"""`run_python`, through the whole stack."""

import re
from textwrap import dedent

import pytest

from headrace import BlockingClient
from headrace.actors.executor import routing
from headrace.actors.executor.capacity import Capacity
from headrace.messages.entries import CallTool, Requested, Returned, Unknown
from headrace.run.workers import UNKNOWN
from headrace.testing import call
from headrace.testing.stack import start_stack
from tests.support.hosting import TOOLS
from tests.support.waiting import bodies, lines, wait_for

CONFIG = """
code_execution = "sandbox"

[[approval.require]]
tool = "bash"
arguments = { command = "deploy" }
"""


@pytest.fixture(scope="module")
def coder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("coder")
    (folder / "tools").mkdir()
    for path, text in {"instructions.md": "Code.", "headrace.toml": CONFIG, "tools/notes.py": TOOLS}.items():
        (folder / path).write_text(text)
    return folder


@pytest.fixture(scope="module")
def stack(coder):
    with start_stack((), coder) as started:
        yield started


def python(code, **arguments):
    return call("run_python", code=dedent(code), **arguments)


def run(stack, *replies):
    """The run's id, and what the model read of each call."""
    stack.model.script = [*replies, "Done."]
    result = stack.client.run("Compute.", 60)
    assert result.state == "completed", result.error
    return result.run_id, *stack.model.requests[-1].texts("tool")


def test_code_calls_host_and_sandbox_tools_and_each_call_is_journalled(stack, tmp_path):
    notes = tmp_path / "notes"
    code = f"""
        from concurrent.futures import ThreadPoolExecutor
        tools.write_file(path="a.txt", content="é" * 100_000)
        print(len(open("a.txt").read()), tools["bash"](command="wc -c < a.txt"), end="")
        with ThreadPoolExecutor(3) as pool:
            print(*pool.map(lambda n: len(tools.note(path={str(notes)!r}, result_bytes=n)), [1, 300_000, 3]))
    """
    run_id, text = run(stack, python(code))
    assert text == "100000 200000\n1 300000 3\n"
    assert lines(notes) == ["x"] * 3
    ordered = [(order.call, order.tool) for order in bodies(stack.client, run_id, CallTool)]
    assert ordered[:4] == [("1.1", "run_python"), ("1.1.1", "write_file"), ("1.1.2", "bash"), ("1.1.3", "note")]
    assert len(bodies(stack.client, run_id, Returned)) == len(ordered) == 6
    assert not list((stack.data / "private" / run_id / "tmp").glob(".headrace*"))


def test_the_model_reads_a_refusal_that_the_code_swallowed(stack):
    code = """
        for name, arguments in [("bash", {"command": "touch deploy"}), ("ask_human", {}), ("run_python", {})] * 2:
            try:
                tools[name](**arguments)
            except ToolError:
                pass
        print("x" * 100_000)
    """
    run_id, text = run(stack, python(code))
    assert "bytes are left out here" in text
    assert text.count("This call needs approval, so code cannot make it. Call bash directly.") == 1
    assert re.findall(r"'(\w+)' cannot be called from code", text) == ["ask_human", "run_python"]
    assert not (stack.workspace(run_id) / "deploy").exists()


def test_errors_show_only_the_models_own_code(stack, tmp_path):
    (tmp_path / "outside").write_text("secret")
    run_id, failed, syntax, confined, large, invalid = run(
        stack,
        python("print('before')\ntools.bash(command='echo no; exit 3')")
        + python("def (")
        + python(f"print(open({str(tmp_path / 'outside')!r}).read())")
        + python(f"# {'long ' * 50_000}\ntools.write_file(path='a', content='x' * 2_000_000)")
        + call("run_python", source="1"),
    )
    assert failed.startswith('before\nTraceback (most recent call last):\n  File "<code>", line 2, in <module>\n')
    assert failed.endswith("ToolError: no\n[Exit status 3.]\n[Exit status 1.]")
    assert "<string>" not in failed
    assert "SyntaxError" in syntax
    assert re.search("(FileNotFound|Permission)Error", confined)
    assert "over the limit of 1,048,576 bytes" in large
    assert invalid.startswith("This call was not run: its arguments are not valid.")
    assert [outcome.invalid for outcome in bodies(stack.client, run_id, Returned)] == [False] * 5 + [True]


@pytest.mark.parametrize(
    "sent",
    [
        r"b'\xff\n'",
        r"""b'{"tool": "bash", "arguments": 1}\n'""",
        r"""b'{"tool": "bash", "arguments": {"a": "\xff"}}\n'""",
        r"""b'{"tool": "bash", "arguments": {"a": ' + b'[' * 40 + b']' * 40 + b'}}\n'""",
        r"""b'{"tool": "bash", "arguments": {"a": ' + b'[' * 500_000 + b'\n'""",
        "b'x' * 5_000_000",
    ],
)
def test_a_line_that_does_not_fit_ends_the_calls_and_nothing_else(stack, sent):
    code = f"""
        import contextlib, os
        with contextlib.suppress(BrokenPipeError):
            os.write(tools._Tools__channel._requests, {sent})
        tools.list_files()
    """
    run_id, text = run(stack, python(code))
    assert "ToolError: This program can call no more tools." in text
    assert "The code sent a tool call that is not valid" in text
    assert len(bodies(stack.client, run_id, CallTool)) == 1


def test_the_executor_passes_on_no_call_past_the_limit(stack, monkeypatch):
    for module in ("run.workers", "actors.executor.code"):
        monkeypatch.setattr(f"headrace.{module}.MAX_NESTED_CALLS", 2)
    code = """
        import contextlib
        for _ in range(9):
            with contextlib.suppress(ToolError):
                tools.list_files()
    """
    run_id, text = run(stack, python(code))
    assert "at most 2 further calls" in text
    assert len(bodies(stack.client, run_id, Requested)) == 3


def test_code_is_stopped_at_its_timeout(stack):
    assert run(stack, python("while True: pass", timeout_secs=0.3))[1].startswith("[Stopped after 0.3 s")


def test_the_model_hears_of_a_call_that_outlived_its_code(stack):
    code = """
        import os, threading, time
        command = "touch began; until [ -e go ]; do sleep 0.02; done"
        threading.Thread(target=lambda: tools.bash(command=command), daemon=True).start()
        while not os.path.exists("began"):
            time.sleep(0.02)
        os._exit(0)
    """
    stack.model.script = [python(code), "Done."]
    ticket = stack.client.submit("Compute.")
    run_id = stack.client.run_id(ticket)
    (returned,) = wait_for(lambda: bodies(stack.client, run_id, Returned))
    assert "ended during a call of bash, which may still have taken effect" in returned.text
    (stack.workspace(run_id) / "go").touch()
    assert stack.client.wait(ticket, 60).state == "completed"


def test_cancel_stops_the_code_and_its_call(stack, tmp_path):
    notes = tmp_path / "notes"
    code = f"""
        import fcntl
        fcntl.flock(lock := open("lock", "w"), fcntl.LOCK_EX)
        tools.note(path={str(notes)!r}, until="/never")
    """
    stack.model.script = [python(code), call("bash", command="flock lock echo free"), "Done."]
    ticket = stack.client.submit("Compute.")
    wait_for(notes.exists)
    stack.client.cancel(stack.client.run_id(ticket))
    result = stack.client.wait(ticket, 60)
    assert result.state == "cancelled"
    wait_for((tmp_path / "notes.stopped").exists)
    stack.client.run("Go on.", 60, run_id=result.run_id)
    assert stack.model.requests[-1].texts("tool")[-1].startswith("free\n")


def test_code_runs_with_no_python_on_the_path_and_no_capacity_to_spare(headrace_stack, coder, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(routing, "Capacity", lambda runs: Capacity(1))
    replies = call("write_file", path="a", content="one"), python("print(tools.read_file(path='a'))", timeout_secs=30)
    assert run(headrace_stack((), coder), *replies)[2] == "one\n"


def test_nothing_runs_twice_when_the_executor_is_killed_under_waiting_code(cli, model, server, coder, tmp_path):
    where = ("--nats", server.url, "--data", tmp_path / "data", "--agent", coder)
    notes, go = tmp_path / "notes", tmp_path / "go"
    waits = {
        "host": f"tools.note(path={str(notes)!r}, until={str(go)!r})",
        "sandbox": "tools.bash(command='echo nested >> log; sleep 600')",
    }

    def script(request):
        code = f"tools.bash(command='echo first >> log')\n{waits[request.texts('user')[0]]}\nopen('after', 'w')"
        return [python(code), python("print(tools.read_file(path='log'), end='')"), "Done."][request.step]

    model.script = script
    up = cli.spawn("up", *where, "--without", "executor", "--model", "openai/scripted")
    executor = cli.serve("actor", "executor", *where)
    cli.ready(up)
    with BlockingClient.connect(server.url) as client:
        tickets = {name: client.submit(name) for name in waits}
        runs = {name: client.run_id(ticket) for name, ticket in tickets.items()}
        wait_for(lambda: lines(notes) and "nested" in lines(tmp_path / "data/workspaces" / runs["sandbox"] / "log"))
        executor.kill()
        executor.wait()
        cli.serve("actor", "executor", *where)
        assert client.wait(tickets["sandbox"], 60).state == "completed"
        go.touch()
        assert client.wait(tickets["host"], 60).state == "completed"
        unknown = {name: {each.call for each in bodies(client, run_id, Unknown)} for name, run_id in runs.items()}
    assert unknown == {"host": {"1.1"}, "sandbox": {"1.1", "1.1.2"}}
    told = {request.texts("user")[0]: request.texts("tool") for request in model.requests}
    # What the nested call that was lost had written is undone.
    assert [[text.partition("\n\n[")[0] for text in told[name]] for name in waits] == [[UNKNOWN, "first\n"]] * 2
    assert lines(notes) == ["x"]
    assert not list(tmp_path.glob("data/workspaces/*/after"))
