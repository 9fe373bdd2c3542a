"""Whole runs in containers. testcontainers watches the engine from outside."""

import shutil
from pathlib import Path

import psutil
import pytest
from testcontainers.core.docker_client import DockerClient

from headrace.testing import call
from tests.support.podman import podman  # noqa: F401
from tests.support.waiting import wait_for

# ruff: noqa: F811
MODEL = ("--model", "openai/scripted")
EVERYTHING = """
code_execution = "sandbox"
verification = {{ test = ["test -f ~/server.py"], require = true }}
[sandbox]
backend = "container"
image = "{image}"
setup = ["cp server.py ~/server.py"]
setup_files = ["server.py"]
[mcp.servers.own]
command = "sh"
args = ["-c", "exec python3 ~/server.py"]
capabilities = ["read"]
[[hooks]]
name = "no-push"
event = "PreBash"
blocking = true
action = {{ type = "shell", command = 'case "$HEADRACE_COMMAND" in *push*) echo No. >&2; exit 2;; esac' }}
"""


@pytest.fixture(scope="module")
def engine(podman):
    with podman.service() as (_, variables), pytest.MonkeyPatch.context() as patch:
        for name, value in (podman.env | variables).items():
            patch.setenv(name, value)
        yield DockerClient().client


def settings(image, engine="podman"):
    return f'code_execution = "sandbox"\n[sandbox]\nbackend = "container"\nimage = "{image}"\nengine = "{engine}"'


def test_hooks_code_servers_checks_and_setup_work_in_a_container(podman, engine, headrace_stack, make_agent):
    server = Path(__file__).parents[2].joinpath("support/mcp_server.py").read_text()
    folder = make_agent({"headrace.toml": EVERYTHING.format(image=podman.python), "context/server.py": server})
    script = [
        call("bash", command="git push"),
        call("run_python", code="print(tools.bash(command='readlink /bin/sh'), end='')"),
        call("mcp__own__echo", said="said"),
        "done",
    ]
    stack = headrace_stack(script, folder)
    result = stack.client.run("Work.")
    assert (result.state, result.verification.status) == ("completed", "fresh")
    vetoed, from_code, from_server = stack.model.requests[-1].texts("tool")
    assert "No." in vetoed and from_code == "busybox\n" and "said" in from_server


@pytest.mark.parametrize(("client", "everything"), [("podman", False), ("podman", True), ("docker", False)])
def test_no_container_outlives_a_killed_executor(podman, engine, cli, model, make_agent, client, everything):
    if not shutil.which(client):
        pytest.skip(f"{client} is not installed")
    model.script = [call("run_python", code="1"), call("bash", command="touch begun; sleep 300")]
    folder, data = make_agent({"headrace.toml": settings(podman.busybox, client)}), cli.folder / "data"
    process = cli.spawn("run", "Work.", "--agent", folder, "--data", data, *MODEL)
    wait_for(lambda: list(data.glob("workspaces/*/begun")) or process.poll())
    assert "image has no python3" in model.requests[-1].texts("tool")[0]
    (container,) = engine.containers.list(filters={"label": "headrace.sandbox"})
    host = container.attrs["HostConfig"]
    assert (host["NetworkMode"], host["ReadonlyRootfs"], host["Privileged"]) == ("none", True, False)
    clients = [each for each in psutil.Process(process.pid).children(recursive=True) if each.name() == client]
    for each in [*clients, clients[0].parent()] * everything + [process]:
        each.kill()
    wait_for(lambda: not podman.containers())


def test_doctor_tries_the_chosen_backend(podman, engine, cli, make_agent):
    found = cli.json("doctor", "--agent", make_agent({"headrace.toml": settings(podman.busybox)}), *MODEL)
    (sandbox,) = (each for each in found if each["check"] == "sandbox")
    assert sandbox["detail"].startswith(f"A container of {podman.busybox}, run by ")


def test_an_executor_does_not_start_without_its_engine(cli, make_agent, server):
    cli.env["PATH"] = str(cli.folder)
    folder = make_agent({"headrace.toml": settings("any")})
    assert "needs podman on PATH" in cli("actor", "executor", "--nats", server.url, "--agent", folder, status=3).stderr
