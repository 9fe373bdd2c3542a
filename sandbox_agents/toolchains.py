"""What commands may read besides their own files: the system, and the toolchains behind PATH.

Only the folders that programs are installed in count. Their neighbours often hold credentials.
"""

import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from glob import glob
from pathlib import Path

from headrace.sandbox_agents.paths import links_on_the_way, outermost, within

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/sys/devices/system/cpu")
_ETC = """alternatives ca-certificates crypto-policies debian_version fonts gai.conf group host.conf hosts java*
    ld.so.* ld-musl* locale.alias localtime magic maven/logging maven/m2.conf mime.types nsswitch.conf os-release
    passwd perl pki/ca-trust pki/tls/cert* pki/tls/openssl.cnf protocols python3* resolv.conf services ssl/cert*
    ssl/openssl.cnf terminfo timezone"""
_PREFIX = "bin sbin lib lib64 libexec include share pyvenv.cfg"
_MORE_BY_MARK = {
    "shims": "shims versions version installs plugins pyenv.d rbenv.d",
    "go.env": "go.env VERSION api pkg src",
    "jmods": "conf jmods release",
    "conda-meta": "conda-meta ssl",
    "Cellar": "Cellar opt",
}
"""What else belongs to an installation that has this entry."""
_MANAGERS = {"PYENV_ROOT": ".pyenv", "RBENV_ROOT": ".rbenv", "ASDF_DATA_DIR": ".asdf", "RUSTUP_HOME": ".rustup"}
_PROJECT_ENVIRONMENTS = (".venv", "venv")

KIT = "/.headrace"
"""Where a guest has Headrace's own programs."""
KIT_LOADER = (f"{KIT}/lib/loader", "--library-path", f"{KIT}/lib")
_ENTER = "from headrace.sandbox_agents.guests.inside import main; main()"
KIT_COMMAND = (*KIT_LOADER, f"{KIT}/python", "-X", "utf8", "-B", "-c", _ENTER)
MANAGED = ("JAVA_HOME", "GOROOT", "VIRTUAL_ENV", "PYENV_VERSION", *_MANAGERS)
"""These choose an installation."""
VARIABLES = ("PATH", "HOME", "LANG", "LC_ALL", "TZ", *MANAGED)
"""All that the sandbox process gets of the executor's environment."""


@dataclass(frozen=True, slots=True)
class Toolchains:
    roots: tuple[str, ...]
    links: Mapping[str, str]
    """The symbolic links by which the roots are reached."""
    environment: Mapping[str, str]
    shell: str

    def with_project(self, workspace: str) -> "Toolchains":
        """Add the workspace's own virtual environment and the Python that it was made from."""
        for name in _PROJECT_ENVIRONMENTS:
            venv = Path(workspace, name)
            if os.path.isfile(venv / "pyvenv.cfg"):
                path = f"{venv}/bin:{self.environment['PATH']}"
                environment = {**self.environment, "PATH": path, "VIRTUAL_ENV": str(venv)}
                return self._with(_base_python(venv), environment)
        return self

    def _with(self, wanted: list[str], environment: Mapping[str, str]) -> "Toolchains":
        found = [path for path in dict.fromkeys(wanted) if os.path.exists(path)]
        links = {link: text for path in found for link, text in links_on_the_way(path).items()}
        roots = outermost([*self.roots, *map(os.path.realpath, found)])
        return Toolchains(tuple(roots), {**self.links, **links}, environment, self.shell)


def find_toolchains(environment: Mapping[str, str]) -> Toolchains:
    home = Path(environment.get("HOME", "/")).resolve()
    search = [entry for entry in environment.get("PATH", os.defpath).split(":") if entry.startswith("/")]
    if not shutil.which("python3", path=":".join(search)):  # For run_python.
        search.append(os.path.dirname(os.path.realpath(sys.executable)))
    passed = {name: environment[name] for name in VARIABLES if name in environment}
    passed["PATH"] = ":".join(dict.fromkeys(search))
    wanted = [*_SYSTEM, *(path for pattern in _ETC.split() for path in glob(f"/etc/{pattern}"))]

    # These look below HOME, which commands have another of.
    for name, default in _MANAGERS.items():
        if os.path.isdir(folder := Path(environment.get(name, home / default))):
            passed[name] = str(folder)
    if rustup := passed.get("RUSTUP_HOME"):
        wanted += [f"{rustup}/{name}" for name in ("toolchains", "settings.toml", "update-hashes", "downloads", "tmp")]

    prefixes = [f"{passed[name]}/bin" for name in ("JAVA_HOME", "GOROOT", "VIRTUAL_ENV") if name in passed]
    for folder in map(Path, dict.fromkeys(search + prefixes)):
        if within(str(home), [os.path.realpath(folder)]):
            continue
        wanted += [str(folder), *_installation(folder, home)]
        for link, target in linked_programs(folder):
            wanted += [link, *_installation(target.parent, home)]
    shell = shutil.which("bash", path=f"{os.defpath}:{passed['PATH']}") or "/bin/bash"
    return Toolchains((), {}, {}, shell)._with(wanted, passed)


def of_image(environment: Mapping[str, str]) -> Toolchains:
    """Commands get the image's variables. An engine may add its user's proxies, with their passwords."""
    passed = {name: value for name, value in environment.items() if not name.lower().endswith("_proxy")}
    passed.pop("TERM", None)  # The engine sets one, and there is no terminal.
    passed["PATH"] = f"{passed.get('PATH', os.defpath)}:{KIT}/bin"
    return Toolchains((), {}, passed, shutil.which("bash", path=passed["PATH"]) or "/bin/bash")


def _installation(programs: Path, home: Path) -> Iterator[str]:
    """The rest of what was installed with a folder of programs."""
    prefix = Path(os.path.realpath(programs.parent))
    if programs.name not in ("bin", "sbin", "shims") or home.is_relative_to(prefix) or os.path.exists(prefix / ".env"):
        return
    if prefix == home / ".local":
        yield str(prefix / "lib")
        return
    more = [names for mark, names in _MORE_BY_MARK.items() if os.path.exists(prefix / mark)]
    yield from (str(prefix / name) for names in (_PREFIX, *more) for name in names.split())
    if os.path.exists(prefix / "pyvenv.cfg"):
        yield from _base_python(prefix)


def linked_programs(folder: Path) -> list[tuple[str, Path]]:
    """Each link and its target, except among the system's own programs."""
    if within(os.path.realpath(folder), ["/usr/bin", "/usr/sbin"]):
        return []
    with suppress(OSError), os.scandir(folder) as entries:
        links = [entry.path for entry in entries if entry.is_symlink() and entry.is_file()]
        return [(link, Path(link).resolve()) for link in links if os.access(link, os.X_OK)]
    return []


def _base_python(venv: Path) -> list[str]:
    """A command may have written this link, so it counts only where it leads to a real Python."""
    link = venv / "bin" / "python"
    python = Path(os.path.realpath(link))
    prefix = python.parent.parent
    if python.parent.name == "bin" and python.name.startswith(("python", "pypy")):
        with suppress(OSError):
            if any(prefix.glob("lib*/py*/os.py")):
                return [str(link), *(str(prefix / name) for name in ("bin", "lib", "lib64", "include"))]
    return []
