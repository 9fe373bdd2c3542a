import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from headrace.actors.executor.folders import Folders
from headrace.actors.executor.link import SandboxLostError

SCATTER = "(setsid sleep 300 &); sleep 300 | cat"


def sleepers(box):
    found = []
    for process in psutil.Process(box.link.pid).children(recursive=True):
        with suppress(psutil.Error):
            found += [process] * (process.name() == "sleep")
    return found


def test_a_call_ends_with_its_shell_and_has_no_input(both_box):
    assert both_box("sleep 300 & echo hi").text == "hi\n"
    assert both_box("setsid sleep 300 &").exit_code == 0
    assert both_box("cat").text == "[Exit status 0.]"
    both_box.until(lambda: len(sleepers(both_box)) == 2)


def test_a_timeout_ends_all_descendants_and_spares_earlier_jobs(both_box):
    both_box("sleep 300 &")
    done = both_box(f"echo begun; {SCATTER}", timeout_secs=1)
    assert done.is_error and done.text == "begun\n[Stopped after 1 s, with all that it started.]"
    assert len(sleepers(both_box)) == 1


def test_output_comes_live_and_cancelling_ends_all_descendants(both_box):
    shown = []
    call = both_box.begin(f"echo begun; {SCATTER}", show=shown.append)
    both_box.until(lambda: shown == ["begun\n"] and len(sleepers(both_box)) == 2)
    call.cancel()
    both_box.until(lambda: not sleepers(both_box))


def test_commands_die_with_the_sandbox_process_which_starts_again(both_box):
    call = both_box.begin(SCATTER)
    both_box.until(lambda: len(sleepers(both_box)) == 2)
    running = sleepers(both_box)
    os.kill(both_box.link.pid, signal.SIGKILL)
    with pytest.raises(SandboxLostError):
        call.result()
    both_box.until(lambda: not any(process.is_running() for process in running))
    assert both_box("echo again").text == "again\n"


def test_an_idle_run_holds_no_process(box):
    box("sleep 300 & touch /tmp/kept", idle_secs=0.2)
    box.until(lambda: not psutil.Process(box.link.pid).children())
    assert box("ls /tmp/kept", idle_secs=0.2).exit_code == 0


def test_long_output_keeps_its_start_and_end(box):
    text = box("seq 1000000; printf '\\377'", max_output_bytes=256).text
    assert text.startswith("1\n2\n") and text.endswith("1000000\n\ufffd") and "6,888,641 bytes are left out" in text


def test_limits_end_what_exceeds_them_and_say_so(both_box):
    assert "more than 16 processes" in both_box("for i in {1..20}; do sleep 300 & done; wait", max_processes=16).text
    hog = "python3 -c 'import time; x = b\"x\" * (100 << 20); time.sleep(300)'"
    assert "more than 64 MiB" in both_box(hog, max_memory_mib=64).text
    assert both_box("head -c 2M /dev/zero >big", max_file_mib=1).is_error
    assert (both_box.workspace / "big").stat().st_size == 1 << 20


def test_a_command_that_cannot_be_passed_on_says_why(box):
    assert "NUL" in box("echo \0").text
    assert "too long" in box("#" * (4 << 20)).text


EXECUTOR = """
import asyncio, sys
from headrace.actors.executor.link import Link
from headrace.sandbox_agents.wire import Command, Limits, Spec

async def main(workspace, private, command):
    spec = Spec(workspace=workspace, private=private, limits=Limits(60, 256, 64, 256, 1))
    await Link().perform("run", spec, Command(command), 60, lambda text: print(text, flush=True))

asyncio.run(main(*sys.argv[1:]))
"""


def test_commands_die_when_the_executor_is_killed(tmp_path):
    folders = Folders(tmp_path)
    folders.open()
    folders.make_private("run", as_user=False)
    private = folders.private("run")
    command = [sys.executable, "-c", EXECUTOR, private / "home", private, "setsid sleep 300 & echo begun; wait"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as executor:
        assert executor.stdout.readline() == b"begun\n"
        family = psutil.Process(executor.pid).children(recursive=True)
        executor.kill()
    assert len(family) >= 6
    assert psutil.wait_procs(family, timeout=20)[1] == []
