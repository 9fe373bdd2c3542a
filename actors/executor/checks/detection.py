"""The lanes that a project's manifests imply, in the order Cargo, Node, Go, Python."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase

import msgspec

from headrace.messages.verification import Lanes, VerificationPolicy
from headrace.sandbox_agents.tree.opening import open_below, open_folder

_MAX_BYTES = 1 << 20
_MAX_TEST_FILES = 20
_MAX_NODE_PROGRAMS = 32
_NODE_BIN = "node_modules/.bin"
_NODE_MANAGERS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun", "bun.lockb": "bun"}
_PYTHON_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "tox.ini", "pytest.ini", "requirements*.txt")


class _Package(msgspec.Struct, rename="camel"):
    scripts: dict[str, object] | None = None
    package_manager: str | None = None

    def script(self, name: str) -> str:
        """A value that is no text is somebody's comment."""
        text = (self.scripts or {}).get(name)
        return text.strip() if isinstance(text, str) else ""


def lanes_of(root: str, policy: VerificationPolicy) -> Lanes:
    found = [] if None not in (policy.test, policy.build) else list(_detected(root, _names(root)))
    return Lanes(
        tuple(command for each in found for command in each.test) if policy.test is None else policy.test,
        tuple(command for each in found for command in each.build) if policy.build is None else policy.build,
    )


def node_programs(root: str) -> tuple[str, ...]:
    """The installed programs that the test and build scripts name, or the scripts that those lead to."""
    package, words = _package(root), {"test", "build"}
    waiting = list(words)
    while waiting:
        name = waiting.pop()
        scripts = " ".join(package.script(when + name) for when in ("pre", "", "post"))
        found = set(re.findall(r"[\w.:-]+", scripts)) - words
        words |= found
        waiting += found
    named = [name for name in _names(root, _NODE_BIN) if name in words or name == "node"]
    return tuple(f"{_NODE_BIN}/{name}" for name in named[:_MAX_NODE_PROGRAMS])


def _package(root: str) -> _Package:
    """One that cannot be parsed is taken to have tests, so that it fails a check and does not remove one."""
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(_text(root, "package.json"), type=_Package)
    return _Package({"test": "?"})


def _detected(root: str, names: list[str]) -> Iterator[Lanes]:
    if "Cargo.toml" in names:
        locked = " --locked" * ("Cargo.lock" in names)
        yield Lanes((f"cargo test{locked}",), (f"cargo build{locked}",))
    if "package.json" in names:
        yield _node(_package(root), names)
    if "go.mod" in names:
        yield Lanes(("go test ./...",), ("go build ./...",))
    if manifests := [name for name in names if any(fnmatchcase(name, glob) for glob in _PYTHON_MANIFESTS)]:
        yield Lanes(tuple(_python(root, names, manifests)))


def _node(package: _Package, names: list[str]) -> Lanes:
    manager = (package.package_manager or "").partition("@")[0]
    if manager not in ("npm", *_NODE_MANAGERS.values()):
        manager = next((manager for lock, manager in _NODE_MANAGERS.items() if lock in names), "npm")
    test, build = package.script("test"), package.script("build")
    has_tests = test and "no test specified" not in test  # As `npm init` leaves it.
    return Lanes(
        ("bun run test" if manager == "bun" else f"{manager} test",) if has_tests else (),
        (f"{manager} run build",) if build else (),
    )


def _python(root: str, names: list[str], manifests: list[str]) -> Iterator[str]:
    """A project whose tests all use unittest may not have pytest installed."""
    folder = next((name for name in ("tests", "test") if name in names), None)
    inside = _names(root, folder) if folder else []
    beside = [name for name in names if fnmatchcase(name, "test*.py")]
    below = [f"{folder}/{name}" for name in inside if fnmatchcase(name, "test*.py")]
    named = {"pytest.ini", "conftest.py"} & {*names, *inside} or any("pytest" in _text(root, m) for m in manifests)
    texts = [] if named else [_text(root, path) for path in (*beside, *below)[:_MAX_TEST_FILES]]
    if texts and all("unittest" in text and "TestCase" in text and "pytest" not in text for text in texts):
        if beside or "__init__.py" in inside:
            yield "python3 -m unittest"
        if below and "__init__.py" not in inside:
            yield f"python3 -m unittest discover -s {folder}"
    elif named or texts or inside or any(name.endswith("_test.py") for name in names):
        yield "python3 -m pytest"


def _names(root: str, folder: str = ".") -> list[str]:
    with suppress(OSError), open_folder(f"{root}/{folder}") as fd:
        return sorted(os.listdir(fd))
    return []


def _text(root: str, path: str) -> str:
    with suppress(OSError), open_below(root, os.fsencode(path)) as file:
        return file.read(_MAX_BYTES).decode("utf-8-sig", "replace")
    return ""
