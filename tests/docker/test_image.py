"""The image, with the restrictions that the Compose files put on it."""

import json

import pytest
import yaml
from testcontainers.core.container import DockerContainer

from tests.support.image import ROOT, build_image
from tests.support.podman import podman  # noqa: F401

# The scripted model is in the package, so the container needs no network.
SESSION = """
import json, os, subprocess
from headrace.testing import ScriptedModel, call

secret = os.path.expanduser("~/secret")
open(secret, "w").write("hidden")
commands = ["id -u", "echo made > file; cat file", f"cat {secret}", f"echo x >> {secret}", "echo key=$OPENAI_API_KEY"]
own_server = "import socket as s; server = s.create_server(('127.0.0.1', 0)); s.create_connection(server.getsockname())"
commands += ["grep CapEff /proc/self/status", f'python3 -c "{own_server}" && echo served']
with ScriptedModel([*(call("bash", command=command) for command in commands), "Done."]) as model:
    run = ["headrace", "run", "Go.", "--model", "openai/scripted", "--json"]
    result = json.loads(subprocess.run(run, env=os.environ | model.env, stdout=subprocess.PIPE).stdout)
print(json.dumps([result, model.requests[-1].texts("tool"), open(secret).read()]))
"""


def service(file, name):
    return yaml.safe_load((ROOT / "docker" / file).read_text())["services"][name]


@pytest.mark.timeout(400)
def test_the_image_runs_a_task_as_an_ordinary_user_and_confines_its_commands(podman, monkeypatch):  # noqa: F811
    image = build_image(podman)
    base, executor = service("base.yaml", "headrace"), service("cluster.yaml", "executor")
    limits = {name: (base | executor)[name] for name in ("read_only", "cap_drop", "cap_add", "security_opt")}
    with podman.service() as (_, variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        container = DockerContainer(image, command=["-c", SESSION])
        container.with_kwargs(entrypoint="/opt/headrace/bin/python", network_mode="none", **limits)
        with container:
            status = container.get_wrapped_container().wait()["StatusCode"]
            printed, errors = container.get_logs()

    assert status == 0, errors.decode()
    result, (user, inside, read, write, key, capabilities, served), secret = json.loads(printed)
    assert (result["state"], result["response"]) == ("completed", "Done.")
    assert (user.strip(), inside.strip(), key.strip()) == ("10001", "made", "key=")
    assert all("Permission denied" in said or "No such file" in said for said in (read, write)), (read, write)
    assert secret == "hidden"
    assert (int(capabilities.split()[1], 16), served.strip()) == (0, "served")
