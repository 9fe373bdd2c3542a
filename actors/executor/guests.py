"""Making ready to start containers and virtual machines: the engine, the image and the kit."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from headrace.actors.executor.link import python_command
from headrace.errors import SetupError
from headrace.sandbox_agents.toolchains import KIT_COMMAND
from headrace.sandbox_agents.wire import Guest

_ASK_SECS = 60
_PULL_SECS = 1800
_PASSED = ("PATH", "HOME", "USER", "TMPDIR", "DBUS_SESSION_BUS_ADDRESS", "MSB_HOME", "MSB_PATH")
_PASSED_STARTS = ("DOCKER_", "CONTAINERS_", "CONTAINER_", "XDG_")


def pack_kit(folder: Path) -> Path:
    if sys.platform != "linux":
        raise SetupError(f"Containers and virtual machines need an executor on Linux, and this is {sys.platform}.")
    command = python_command("headrace.sandbox_agents.guests.kit", "pack(sys.argv[1])")
    _ask("Headrace's own programs could not be copied for the sandbox", *command, str(folder))
    return folder


def container(engine: str, image: str, kit: Path) -> Guest:
    names = ("podman", "docker") if engine == "auto" else (engine,)
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        raise SetupError(f"The sandbox `container` needs {' or '.join(names)} on PATH. Install it, or choose another.")
    user = f"--user={os.geteuid()}:{os.getegid()}"
    broken = f"{program} does not work for this user"
    # Files in the workspace must belong to the executor's user, whichever way the engine maps users.
    if "podman" in _ask(broken, program, "--version").lower():
        is_rootless = _ask(broken, program, "info", "--format={{.Host.Security.Rootless}}") == "true"
        options = [user, "--userns=keep-id"] if is_rootless else [user]
    else:
        is_rootless = "rootless" in _ask(broken, program, "info", "--format={{.SecurityOptions}}")
        options = ["--user=0:0"] if is_rootless else [user, "--userns=host"]
    return Guest(False, _image_id(program, image), (program, "run", *options), _variables(), str(kit), KIT_COMMAND)


def machine(image: str, kit: Path) -> Guest:
    if not find_spec("microsandbox"):
        raise SetupError("The sandbox `microsandbox` needs its SDK. Install `headrace[microsandbox]`.")
    command = python_command("headrace.actors.executor.machine", "main(sys.argv[1])", "microsandbox")
    return Guest(True, image, tuple(command), _variables(), str(kit), KIT_COMMAND)


def _image_id(program: str, image: str) -> str:
    missing = f"The image {image} is not on this host, and could not be pulled"
    inspect = (program, "image", "inspect", "--format={{.Id}}", image)
    try:
        return _ask(missing, *inspect)
    except SetupError:
        _ask(missing, program, "pull", "--quiet", image, secs=_PULL_SECS)
        return _ask(missing, *inspect)


def _variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name in _PASSED or name.startswith(_PASSED_STARTS)}


def _ask(failure: str, *command: str, secs: float = _ASK_SECS) -> str:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=secs, cwd="/")
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SetupError(f"{failure}: {error}.") from None
    if done.returncode:
        raise SetupError(f"{failure}: {''.join(done.stderr.strip().splitlines()[-1:])}")
    return done.stdout.strip()
