"""What every backend does alike."""

import os
import shutil
import subprocess
import sys
import tarfile
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from shlex import quote
from tempfile import TemporaryDirectory

import msgspec
import pytest

from headrace.messages.sandbox import Credential
from headrace.sandbox_agents.wire import Close, Edit, Exit, List, Read, Refused, Script, Write
from tests.sandbox_agents.programs import needs
from tests.support.podman import open_podman, write_root
from tests.support.sandboxes import open_sandboxes
from tests.support.waiting import wait_for
from tests.support.web import web  # noqa: F401

SECRET, TOKEN = "only-for-commands", "only-for-the-proxy"
ENV = {"PLAIN": "a 'b' $c", "GIVEN": "<${TEST_SECRET}>"}
BOOT = """
import asyncio, sys, microsandbox as sdk
async def boot():
    sandbox = await sdk.Sandbox.create("plain", image=sys.argv[1], network=sdk.Network.none(), ephemeral=True)
    await sandbox.kill()
asyncio.run(boot())
"""
COUNT = "n=0; for id in $(cat ids); do kill -0 $id 2>/dev/null && n=$((n + 1)); done; echo $n"


@pytest.fixture(scope="module", params=["default", "no-namespaces", "container", "microsandbox", "local"])
def box(request, web):  # noqa: F811
    """The images have BusyBox and curl, and no Python or bash."""
    needs("curl")
    backend = request.param.replace("no-namespaces", "default")
    variables = {"TEST_SECRET": SECRET, "TEST_TOKEN": TOKEN}
    ceiling = {"backend": backend, "env": ENV, "deny_network": False}
    if backend != "local":
        ceiling |= {"setup_hosts": (web.api,), "credentials": {"api": Credential(web.api, "Bearer ${TEST_TOKEN}")}}
    with ExitStack() as stack:
        if backend == "container":
            podman = stack.enter_context(open_podman())
            variables |= podman.env
            ceiling["image"] = podman.image("curl", ["/usr/bin/curl"])
        if backend == "microsandbox":
            if not (find_spec("microsandbox") and shutil.which("busybox")):
                pytest.skip("this needs headrace[microsandbox] and busybox-static")
            folder = Path(stack.enter_context(TemporaryDirectory()))  # Its sockets need a short path.
            write_root(folder / "root.tar", ["/usr/bin/curl"])
            with tarfile.open(folder / "root.tar") as archive:
                archive.extractall(folder / "root", filter="tar")
            variables["MSB_HOME"], ceiling["image"] = str(folder / "home"), str(folder / "root")
            plain = [sys.executable, "-c", BOOT, ceiling["image"]]
            if (boot := subprocess.run(plain, env=os.environ | variables, capture_output=True, timeout=60)).returncode:
                pytest.skip(f"microsandbox does not boot here: {boot.stderr.splitlines()[-1:]}")
        yield stack.enter_context(
            open_sandboxes(namespaces=request.param != "no-namespaces", variables=variables, **ceiling)
        )


@pytest.fixture
def confined(box):
    if box.backend == "local":
        pytest.skip("`local` confines nothing")
    return box


def test_a_command_works_in_a_folder_of_the_host(box):
    done = box("[[ -t 0 ]] || cat; pwd; echo x >made; chmod +x made; ln -s made link; echo oops >&2; exit 3")
    assert (done.text, done.exit_code) == (f"{box.workspace}\noops\n[Exit status 3.]", 3)
    made = (box.workspace / "made").stat()
    assert (made.st_uid, made.st_mode & 0o100, str((box.workspace / "link").readlink())) == (os.getuid(), 0o100, "made")


def test_the_file_tools_see_what_commands_do(box):
    assert not box(Write("notes/é.txt", "one\r\n")).is_error
    assert not box(Edit("notes/é.txt", "one", "two")).is_error
    assert box("cat notes/é.txt").text == box(Read("notes/é.txt")).text == "two\r\n"
    assert box(List("notes")).text == "notes/é.txt"
    assert not box(Write("big", "x" * (3 << 20))).is_error
    assert (box.workspace / "big").stat().st_size == 3 << 20


def test_a_hook_gets_its_input_and_variables(box):
    done = box(Script('wc -c; echo "$WORD" >&2; exit 2', b"abc", {"WORD": "w"}, 30, 100))
    assert msgspec.json.decode(done.text, type=Exit) == Exit(2, b"3\n", b"w\n")


def test_a_timeout_or_a_cancellation_ends_the_call_and_spares_earlier_jobs(box):
    box("sleep 300 & echo $! >ids")
    late = box("setsid sleep 300 & echo $! >>ids; wait", timeout_secs=0.3)
    assert late.is_error and late.text == "[Stopped after 0.3 s, with all that it started.]"
    shown = []
    call = box.begin("sleep 300 & echo $! >>ids; echo begun; wait", show=shown.append)
    wait_for(lambda: shown == ["begun\n"])
    call.cancel()
    wait_for(lambda: box(COUNT).text == "1\n")


def test_closing_ends_all_processes_and_keeps_the_files(box):
    box('echo home >~/kept; echo tmp >"$TMPDIR/kept"; mkfifo pipe; (exec 3<>pipe; sleep 300) &')
    box(Close())
    with pytest.raises(OSError, match="No such device"):
        os.open(box.workspace / "pipe", os.O_WRONLY | os.O_NONBLOCK)
    assert box('cat ~/kept "$TMPDIR/kept"').text == "home\ntmp\n"


def test_a_run_over_a_limit_is_told_so(box):
    text = box("for i in {1..20}; do sleep 300 & done; wait", run="limited", max_processes=16).text
    assert "more than 16 processes" in text
    assert box("echo again", run="limited", max_processes=16).text == "again\n"


def test_variables_are_injected_and_a_secret_one_does_not_come_back(box):
    shown, options = [], {"run": "variables", "env": ENV}
    done = box('echo "$PLAIN $TEST_SECRET$TEST_TOKEN"; echo "$GIVEN" | tee file', show=shown.append, **options)
    assert done.text == "".join(shown) == "a 'b' $c \n<***>\n"
    assert (box.folders.workspace("variables") / "file").read_text() == f"<{SECRET}>\n"
    assert box(Read("file"), **options).text == "<***>\n"
    hook = box(Script("cat file", b"", {}, 30, 100), **options)
    assert msgspec.json.decode(hook.text, type=Exit).stdout == b"<***>\n"


def test_nothing_outside_can_be_reached_but_the_roots(confined):
    box = confined
    (box.root / "note").write_text("note\n")
    box("echo mine >mine", run="neighbour")
    note, shared, other = (
        quote(str(path)) for path in (box.root / "note", box.root / "shared/x", box.folders.workspace("neighbour"))
    )
    attempts = f"exec 2>/dev/null; cat {note} {other}/mine; echo x >>{note}; echo x >{shared}; chmod u+s .; echo end"
    assert box(attempts).text == "end\n"
    assert not (box.root / "shared/x").exists() and not box.workspace.stat().st_mode & 0o4000
    roots = {"readable_roots": (str(box.root),), "writable_roots": (str(box.root / "shared"),)}
    done = box(attempts, run="roots", **roots)
    if box.backend == "microsandbox":
        assert isinstance(done, Refused) and "nothing in it can be hidden" in done.error
    else:
        assert (done.text, (box.root / "shared/x").read_text()) == ("note\nend\n", "x\n")
    assert (box.root / "note").read_text() == "note\n"


def test_in_place_what_is_guarded_holds_or_the_folder_is_refused(confined):
    box, project = confined, confined.root / "project"
    subprocess.run(["git", "init", "-q", project], check=True)
    (project / ".env").write_text("KEY=secret")
    changes = "cat .env; echo x >.env; echo x >>.git/config; touch .git/hooks/x; mv .git old; touch new .git/new"
    done = box(f"exec 2>/dev/null; {changes}; echo x >.git/commondir", run="guarded", in_place=True)
    if isinstance(done, Refused):
        assert "guarded" in done.error
        assert box.backend == "microsandbox" or box.portal.call(box.link.host).no_namespaces
        return
    assert f"[{project}/.git/commondir was moved aside." in done.text and "secret" not in done.text
    assert (project / ".env").read_text() == "KEY=secret" and not (project / ".git/config").read_text().endswith("x\n")
    assert [(project / name).exists() for name in ("new", ".git/new", ".git/hooks/x")] == [True, True, False]


def test_the_network_is_denied_unless_it_is_opened(confined, web):  # noqa: F811
    host = "host.microsandbox.internal" if confined.backend == "microsandbox" else "127.0.0.1"
    fetch = f"curl -s http://{web.address(web.site).replace('127.0.0.1', host)}/hello"
    assert confined(fetch).is_error
    assert confined(fetch, run="open", deny_network=False).text == "hello\n"


def test_listed_hosts_are_reached_through_the_proxy_alone_which_adds_the_credential(confined, web):  # noqa: F811
    credentials = confined.specs.ceiling.credentials
    options = {"run": "listed", "allow_hosts": web.listed(web.site, web.api), "credentials": credentials}
    assert confined(f"curl -s http://{web.site}/hello https://{web.api}/hello", **options).text == "hello\n" * 2
    assert web.header("Authorization") == [f"Bearer {TOKEN}"]
    assert TOKEN not in confined('env; cat "$SSL_CERT_FILE"', **options).text
    web.requests.clear()
    assert confined(f"curl -s --noproxy '*' http://{web.address(web.site)}/hello", **options).is_error
    refused = confined(f"curl -s https://{web.other}/hello", **options).text
    assert f"[The sandbox refused a connection to {web.other}. It may reach only {web.site}" in refused
    assert confined(f"curl -s -x 127.0.0.1:61080 http://{web.site}/hello").is_error
    assert web.requests == []
