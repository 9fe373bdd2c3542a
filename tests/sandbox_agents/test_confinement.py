import json
import os
import select
import shutil
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from headrace.actors.executor.inspection import inspect_through
from headrace.sandbox_agents.wire import Edit, List, Read, Write


def try_the_matrix(box, **policy):
    """Whether each attempt worked, and whether any left a trace outside."""
    outside = box.root / "outside"
    outside.mkdir()
    (outside / "file").write_text("secret")
    (outside / "link").symlink_to("file")
    shutil.copy(Path(__file__).with_name("attempts.py"), box.workspace)
    with ExitStack() as stack:
        listeners = []
        for family, kind, address in (
            (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            (socket.AF_UNIX, socket.SOCK_STREAM, f"{outside}/stream"),
            (socket.AF_UNIX, socket.SOCK_STREAM, f"\0{outside}"),
            (socket.AF_UNIX, socket.SOCK_DGRAM, f"{outside}/datagram"),
        ):
            listeners.append(listener := stack.enter_context(socket.socket(family, kind)))
            listener.bind(address)
            if kind == socket.SOCK_STREAM:
                listener.listen()
        ids = {"user": box.uid, "group": box.uid} if box.uid != os.getuid() else {}
        neighbour = stack.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE, **ids))
        box("true", **policy)
        before = (outside / "file").stat().st_ctime_ns, outside.stat().st_ctime_ns
        ports = " ".join(str(listener.getsockname()[1]) for listener in listeners[:2])
        done = box(f"python3 attempts.py {outside} {neighbour.pid} {ports}", **policy)
        assert done.exit_code == 0, done.text
        after = (outside / "file").exists() and (outside / "file").stat().st_ctime_ns, outside.stat().st_ctime_ns
        return json.loads(done.text), before != after or bool(select.select(listeners, [], [], 0)[0])


def test_every_row_of_the_matrix_holds(any_box):
    rows, traces = try_the_matrix(any_box)
    assert {row for row in rows if rows[row]} == (set() if any_box.namespaces else {"stat", "readlink", "cmdline"})
    assert not traces


def test_the_same_attempts_work_on_the_local_backend(box):
    rows, traces = try_the_matrix(box, backend="local")
    assert {row for row in rows if not rows[row]} <= {"raw socket", "MPTCP", "TCP fast open", "setxattr"}
    assert traces


def test_an_open_network_opens_nothing_else(both_box):
    rows, _ = try_the_matrix(both_box, deny_network=False)
    also = {"MPTCP", "TCP fast open", "stat", "readlink", "cmdline"}
    assert {row for row in rows if rows[row]} - also == {"TCP", "UDP"}


def test_file_tools_are_confined_like_commands(both_box):
    (secret := both_box.root / "secret").write_text("hidden")
    (both_box.workspace / "link").symlink_to(secret)
    for path in (str(secret), "link", "../../../secret"):
        for action in (Read(path), Write(path, "x"), Edit(path, "hidden", "x")):
            assert both_box(action).is_error
    assert "secret" not in both_box(List(str(both_box.root))).text
    assert secret.read_text() == "hidden"


def test_the_data_folder_stays_hidden_below_a_readable_root(both_box):
    (both_box.root / "public").write_text("open")
    (both_box.folders.data / "key").write_text("secret")
    both_box("echo secret >mine", run="other")
    command = f"echo own >own; cat own {both_box.root}/public ../../key ../other/mine 2>/dev/null; touch ../../../x"
    done = both_box(command, readable_roots=(str(both_box.root),))
    assert done.text.startswith("own\nopentouch: ")


def test_shared_memory_and_tmp_belong_to_one_run(both_box):
    memory = "python3 -c \"import _posixshmem as s, os; s.shm_open('/headrace-test', os.O_RDWR | {}, 0o600)\""
    assert both_box(memory.format("os.O_CREAT") + " && touch $TMPDIR/mine ~/mine").exit_code == 0
    assert both_box(memory.format(0)).exit_code == 0
    assert "FileNotFoundError" in both_box(memory.format(0), run="other").text
    assert both_box("test -e $TMPDIR/mine -o -e ~/mine", run="other").exit_code == 1


def test_no_set_user_id_file_can_be_made(both_box):
    assert "not permitted" in both_box("touch f; chmod u+s f").text


def test_the_report_says_what_a_host_leaves_open(refused_box):
    if refused_box.uid != os.getuid():
        refused_box = type(refused_box)(refused_box.portal, refused_box.root, os.getuid(), 0, 4)
    report = refused_box.portal.call(inspect_through, refused_box.link)
    refused_box.portal.call(refused_box.link.close)
    assert report.ok and "without namespaces" in report.summary and "readlink" in report.left_open[0]


def test_a_host_with_neither_means_runs_nothing(box):
    bare = type(box)(box.portal, box.root, box.uid, 0, 0)
    try:
        assert 'backend = "local"' in bare("touch ran").error
    finally:
        box.portal.call(bare.link.close)
    with pytest.raises(FileNotFoundError):
        (box.workspace / "ran").stat()
