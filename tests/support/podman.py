"""A podman with its own storage, its Docker-compatible service, and images made from this host's files.

Import the `podman` fixture into a test module. Nothing is pulled.
"""

import os
import re
import shutil
import socket
import subprocess
import sys
import tarfile
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.support.waiting import wait_for

_ENGINE = """
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
{network}
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
tmp_dir = "{folder}/tmp"
[network]
network_config_dir = "{folder}/networks"
"""
_STORAGE = '[storage]\ndriver = "overlay"\ngraphroot = "{folder}/graph"\nrunroot = "{folder}/run"\n'
_NOT_COPIED = re.compile(
    r"site-packages|tests?|idlelib|tkinter|ensurepip|lib2to3|pydoc_data|distutils|_test.*\.so|config-.*|.*\.opt-\d\.pyc"
)


class Podman:
    def __init__(self, folder):
        self.folder = folder
        # Outside the service's namespace a bridge would change this host's firewall.
        (folder / "direct.conf").write_text(_ENGINE.format(folder=folder, network='netns = "host"'))
        (folder / "service.conf").write_text(_ENGINE.format(folder=folder, network=""))
        (folder / "storage.conf").write_text(_STORAGE.format(folder=folder))
        self.env = {"CONTAINERS_CONF": f"{folder}/direct.conf", "CONTAINERS_STORAGE_CONF": f"{folder}/storage.conf"}
        """With these variables, `podman` is this one."""

    def __call__(self, *arguments):
        done = subprocess.run(
            ["podman", *map(str, arguments)], env=os.environ | self.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    @cached_property
    def busybox(self):
        """An image with no Python, no bash and no C library."""
        return self.image("busybox")

    @cached_property
    def python(self):
        """An image with this host's Python and bash."""
        prefix = Path(sys.base_prefix)
        library, program = Path(os.__file__).parent, Path(sys.executable).resolve()
        programs = [program, shutil.which("bash"), *library.glob("lib-dynload/*.so")]
        links = {f"/usr/local/bin/{name}": str(program) for name in ("python", "python3")}
        return self.image("python", programs, [library], links, f"/usr/local/bin:{prefix}/bin:/usr/bin:/bin")

    def image(self, name, programs=(), folders=(), links=(), path="/usr/local/bin:/usr/bin:/bin"):
        write_root(archive := self.folder / f"{name}.tar", programs, folders, links)
        self("import", "--quiet", "--change", f"ENV PATH={path}", archive, tag := f"localhost/{name}:test")
        archive.unlink()
        return tag

    @contextmanager
    def service(self):
        """Yields the process, and the variables for `docker` and testcontainers.

        It has a network namespace of its own, so a published port is reached with `nsenter -n -t PID`.
        """
        path = self.folder / "api.sock"
        script = 'busybox ip link set lo up && exec podman system service --time 0 "$0"'
        env = os.environ | self.env | {"CONTAINERS_CONF": f"{self.folder}/service.conf"}
        with subprocess.Popen(["unshare", "-n", "sh", "-c", script, f"unix://{path}"], env=env) as process:
            try:
                wait_for(lambda: _listens(path))
                yield (
                    process,
                    {
                        "DOCKER_HOST": f"unix://{path}",
                        "TESTCONTAINERS_RYUK_DISABLED": "true",
                        "TESTCONTAINERS_CONNECTION_MODE": "docker_host",
                        "TESTCONTAINERS_HOST_OVERRIDE": "127.0.0.1",
                    },
                )
            finally:
                process.terminate()

    def containers(self):
        return self("ps", "--all", "--quiet").split()


def write_root(archive, programs=(), folders=(), links=()):
    """BusyBox, these programs with their libraries, and these folders, each at the path that it has here."""
    needed = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout if programs else ""
    files = {*map(str, programs), *re.findall(r"(/\S+) \(0x", needed)}
    applets = subprocess.check_output(["busybox", "--list"], text=True).split()
    links = {f"/bin/{applet}": "busybox" for applet in applets if applet != "busybox"} | dict(links)
    with tarfile.open(archive, "w", dereference=True) as tar:
        tar.add(shutil.which("busybox"), "bin/busybox")
        tar.addfile(_entry("tmp", type=tarfile.DIRTYPE, mode=0o1777))
        for folder in folders:
            tar.add(folder, filter=lambda entry: None if _NOT_COPIED.fullmatch(Path(entry.name).name) else entry)
        for file in sorted(files - {f"/{name}" for name in tar.getnames()}):
            tar.add(file)
        for link, target in links.items():
            if link not in files:
                tar.addfile(_entry(link[1:], type=tarfile.SYMTYPE, linkname=target))


def _entry(name, **attributes):
    entry = tarfile.TarInfo(name)
    for key, value in attributes.items():
        setattr(entry, key, value)
    return entry


def _listens(path):
    with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
        probe.connect(str(path))
        return True


@contextmanager
def open_podman():
    if os.getuid() or not all(map(shutil.which, ("podman", "runc", "busybox"))):
        pytest.skip("this needs root, podman, runc and busybox-static; .ci/run installs them")
    with TemporaryDirectory(prefix="podman-") as name:
        engine = Podman(Path(name))
        try:
            yield engine
        finally:
            engine("rm", "--all", "--force", "--time", "0")
            subprocess.run(["umount", f"{name}/graph/overlay"], capture_output=True)


@pytest.fixture(scope="session")
def podman():
    with open_podman() as engine:
        yield engine
