"""How long a run stands still when its executor's host is lost: `python -m benchmarks.failover`.

Each executor has a network namespace and a data folder of its own, and only its pool's key. The time is from the
fault, in the middle of a command, until another executor has restored the files and run the next command, and the
turn has ended.
"""

import argparse
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import psutil

from benchmarks.hosts import Host, NoHostsError, environment, world
from headrace import BlockingClient
from headrace.bus.embedded.binary import find_server
from headrace.messages.entries import CallTool, Returned, Started, Unknown
from headrace.testing import ScriptedModel, call

FAULTS = ("kill", "partition", "drain")

_PORT = 4222
_URL = f"127.0.0.1:{_PORT}"
_PATIENCE_SECS = 60
_JOB = ["sleep", "86399"]
_BUILD = """mkdir -p src empty; seq {files} | while read n; do echo "line $n" > src/$n.txt; done
head -c 300000 /dev/urandom > data.bin; echo 'echo hi' > tool; chmod 750 tool; ln -s src/1.txt link
git init -q; git add tool; git commit -qm First"""
_DIGEST = """(find . -mindepth 1 -printf '%p %y %m %l\\n'; find . -type f -exec sha256sum {} +) | sort | sha256sum"""
_HANG = f"{' '.join(_JOB)} >/dev/null 2>&1 & touch half-done; until [ -e ~/go ]; do sleep 0.02; done; rm half-done"


@dataclass(frozen=True, slots=True)
class Round:
    fault: str
    secs: float
    jobs_stopped_secs: float
    """From the fault until the lost host has no background job of the run left."""
    digests: list[str]
    """Of the workspace: before the fault, after it, and in a later turn, when a partition has healed."""
    commands_run: list[str]
    """By the hosts' own disks, and not by the journal: `HOST STEP`."""
    outcomes: list[str]
    """By the journal: the executor that returned each call, or `unknown`."""
    claims: int


class Deployment:
    def __init__(self, folder: Path, model: ScriptedModel) -> None:
        self.folder = folder
        self.model = model
        self.executors: dict[str, tuple[Host, subprocess.Popen[str]]] = {}
        self._numbers = count(1)
        self._finish("keys", "keys")
        store = {"store_dir": str(folder / "store"), "sync_interval": "always"}
        config = f'port: {_PORT}\njetstream: {json.dumps(store)}\naccounts {{ include "keys/accounts.conf" }}\n'
        (folder / "nats.conf").write_text(config)
        subprocess.Popen([find_server(), "-c", folder / "nats.conf"], stderr=subprocess.DEVNULL)
        _until(_listens)
        self._finish("provision", "--nats", _URL)
        self._serve([], "up", "up", "--nats", _URL, "--model", "openai/scripted", "--without", "executor")

    def add_executor(self) -> None:
        host = Host(next(self._numbers))
        host.create()
        where = ("--nats", f"{host.gateway}:{_PORT}", "--data", str(self.folder / host.name), "--name", host.name)
        self.executors[host.name] = host, self._serve(host.prefix, "executor-default", "actor", "executor", *where)

    def key(self, role: str) -> dict[str, str]:
        return {"NATS_NKEY": str(self.folder / "keys" / f"{role}.nk")}

    def _start(self, prefix: list[str], role: str, *words: str) -> subprocess.Popen[str]:
        env = os.environ | self.model.env | self.key(role) | {"HEADRACE_HOME": str(self.folder / "home")}
        command = [*prefix, sys.executable, "-P", "-m", "headrace", *words]
        return subprocess.Popen(command, cwd=self.folder, env=env, stdout=subprocess.PIPE, text=True)

    def _finish(self, *words: str) -> None:
        process = self._start([], "admin", *words)
        process.communicate()
        if process.returncode:
            raise SystemExit(f"`headrace {' '.join(words)}` failed.")

    def _serve(self, prefix: list[str], role: str, *words: str) -> subprocess.Popen[str]:
        process = self._start(prefix, role, *words)
        assert process.stdout
        if not any("ready" in line for line in process.stdout):
            raise SystemExit(f"`headrace {' '.join(words)}` did not start.")
        return process


def play(deployment: Deployment, client: BlockingClient, fault: str, files: int) -> Round:
    while len(deployment.executors) < 2:
        deployment.add_executor()
    model, folder = deployment.model, deployment.folder
    commands = [_BUILD.format(files=files), _DIGEST, _HANG, _DIGEST, None, _DIGEST, None]
    model.script = [
        call("bash", command=f"echo {step} >> ~/ledger; {command}") if command else "Done."
        for step, command in enumerate(commands)
    ]
    run = client.run_id(ticket := client.submit("Work."))
    _until(lambda: any(folder.glob(f"*/workspaces/{run}/half-done")) and _has_job())
    (name,) = (name for name in deployment.executors if (folder / name / "workspaces" / run).exists())
    host, process = deployment.executors.pop(name)
    ledgers, go = _ledgers(folder, run), folder / name / "private" / run / "home" / "go"

    began = time.time()
    match fault:
        case "kill":
            process.kill()
        case "partition":
            host.unplug()
            go.touch()  # So the command ends, and its executor has an outcome to store when it is back.
        case _:
            client.drain(name)
            began = time.time()
            go.touch()
    if fault == "kill":
        _until(lambda: not _has_job())
        stopped = time.time()
        shutil.rmtree(folder / name)
    client.wait(ticket, _PATIENCE_SECS)
    moving = time.time()
    if fault != "kill":
        _until(lambda: not _has_job())
        stopped = time.time()
    if fault == "partition":
        host.plug_in()
        _until(lambda: any(actor.name == name for actor in client.actors()))
    client.run("Look again.", _PATIENCE_SECS, run_id=run)
    process.terminate()  # It drains, so whatever it still meant to store has been tried.
    process.wait(_PATIENCE_SECS)

    bodies = [entry.body for entry in client.show(run).entries]
    commanded = {body.call for body in bodies if isinstance(body, CallTool) and body.tool == "bash"}
    ended = [body for body in bodies if isinstance(body, Returned | Unknown) and body.call in commanded]
    return Round(
        fault,
        moving - began,
        stopped - began,
        [found[0] for body in ended if isinstance(body, Returned) and (found := re.match("[0-9a-f]{64}", body.text))],
        [f"{host} {step}" for host, steps in (ledgers | _ledgers(folder, run)).items() for step in steps],
        [str(body.executor) if isinstance(body, Returned) else "unknown" for body in ended],
        sum(isinstance(body, Started) and body.call in commanded for body in bodies),
    )


def _ledgers(folder: Path, run: str) -> dict[str, list[str]]:
    found = folder.glob(f"*/private/{run}/home/ledger")
    return {path.relative_to(folder).parts[0]: path.read_text().split() for path in found}


def _has_job() -> bool:
    """Only this world's processes can be seen from inside it."""
    return any(process.info["cmdline"] == _JOB for process in psutil.process_iter(["cmdline"]))


def _listens() -> bool:
    with suppress(OSError), socket.create_connection(("127.0.0.1", _PORT)) as probe:
        return probe.recv(4) == b"INFO"
    return False


def _until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"The condition at line {condition.__code__.co_firstlineno} never held.")
        time.sleep(0.02)


def _report(rounds: list[Round], files: int) -> None:
    print(f"| Fault, with {files:,} files | Median s | Worst s | Jobs gone by, s | Files identical |")
    print("|---|--:|--:|--:|---|")
    for fault in dict.fromkeys(each.fault for each in rounds):
        own = [each for each in rounds if each.fault == fault]
        secs, jobs = [each.secs for each in own], max(each.jobs_stopped_secs for each in own)
        same = sum(len(each.digests) == 3 and len(set(each.digests)) == 1 for each in own)
        print(f"| {fault} | {median(secs):.1f} | {max(secs):.1f} | {jobs:.1f} | {same} of {len(own)} |")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.failover", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, choices=range(1, 51), metavar="N", help="of each fault")
    parser.add_argument("--files", type=int, default=1000, help="in the workspace")
    parser.add_argument("--fault", action="append", choices=FAULTS, help="by default, all")
    parser.add_argument("--json", action="store_true", help="print every round")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.inside:
        try:
            command = [*world(), sys.executable, "-m", "benchmarks.failover", *sys.argv[1:], "--inside"]
        except NoHostsError as error:
            raise SystemExit(f"This cannot be measured: {error}.") from None
        env = {name: value for name, value in environment().items() if not name.startswith(("HEADRACE_", "NATS_"))}
        with TemporaryDirectory(prefix="headrace-failover-") as folder:
            return subprocess.run([*command, folder], env=env).returncode

    with ScriptedModel() as model:
        deployment = Deployment(options.inside, model)
        os.environ.update(deployment.key("operator"))
        with BlockingClient.connect(_URL) as client:
            faults = (options.fault or list(FAULTS)) * options.rounds
            rounds = [play(deployment, client, fault, options.files) for fault in faults]
    if options.json:
        print(json.dumps([asdict(each) for each in rounds]))
    else:
        _report(rounds, options.files)
    return 0


if __name__ == "__main__":
    sys.exit(main())
