"""What a path is to a check, by its name. For a tracked file, only `decides_checks` is asked."""

import os
import re

from headrace.env_files import is_env_file


def _names(text: str) -> frozenset[bytes]:
    return frozenset(text.encode().split())


_BY_PRODUCTS = _names("""__pycache__ .pytest_cache .mypy_cache .ruff_cache .hypothesis .tox .nox .venv venv .eggs
    .coverage htmlcov coverage.xml node_modules .nyc_output .eslintcache .next .turbo .parcel-cache .gradle .cache
    .hg .svn .idea .DS_Store nohup.out""")
_BY_PRODUCT_ENDS = (b".pyc", b".pyo", b".egg-info", b".tsbuildinfo", b".log", b".swp", b"~")
_BUILD_FOLDERS = _names("build dist target coverage")
_MANIFESTS = _names("Cargo.toml package.json pyproject.toml setup.py pom.xml build.gradle CMakeLists.txt")
_LOCKS = _names("""Cargo.lock package-lock.json npm-shrinkwrap.json pnpm-lock.yaml yarn.lock bun.lock bun.lockb go.sum
    go.work.sum uv.lock poetry.lock pdm.lock Pipfile.lock Gemfile.lock composer.lock""")
_CODE = _names("""py pyi pyx pth rs go js jsx mjs cjs ts tsx mts cts vue svelte c h cc cpp cxx hpp hh s m mm java kt kts
    scala cs fs swift rb php pl pm lua r jl ex exs erl hs ml clj dart zig nim sh bash zsh ps1 sql proto cmake mk
    gradle bzl nix tf""")
_DATA = _names("toml json jsonc yaml yml ini cfg conf xml mod lock properties css scss html snap")
_SETTINGS = re.compile(
    rb"""conftest\.py | \.?pytest\.(ini|toml) | tox\.ini | noxfile\.py | setup\.(cfg|py) | pyproject\.toml
    | \.coveragerc | (site|user)customize\.py | (pytest|unittest)\.py | Cargo\.toml | build\.rs | go\.(mod|work)
    | package\.json | \.(npmrc|yarnrc.*|mocharc.*|python-version|gitignore) | rust-toolchain.*
    | (jest|vitest|vite|playwright|karma|ava)\.(config|conf|setup)\..* | (GNUm|M|m)akefile | [Jj]ustfile
    | CMakeLists\.txt | pom\.xml | build\.gradle.*""",
    re.VERBOSE,
)
_TESTS = re.compile(
    rb"""(\A|/)(tests?|specs?|__tests__|__snapshots__|__mocks__|testdata|fixtures|\.cargo|pytest|unittest)/
    | (\A|/)tests?(_[^/]*)?\.\w+\Z | [._](test|spec)s?\.\w+\Z | Tests?\.\w+\Z""",
    re.VERBOSE,
)


def is_by_product(folder: bytes, name: bytes, beside: list[bytes], *, in_git: bool) -> bool:
    """Left out although no rule ignores it. A repository is trusted to name its build folders."""
    if name in _BY_PRODUCTS or name.endswith(_BY_PRODUCT_ENDS) or name.startswith(b".coverage."):
        return True
    if name in _BUILD_FOLDERS:
        made = not in_git and (not folder or not _MANIFESTS.isdisjoint(beside))
        return made or (name == b"target" and b"Cargo.toml" in beside)
    return name.startswith(b".") and is_env_file(os.fsdecode(name))


def counts_if_ignored(name: bytes) -> bool:
    return name in _LOCKS or (name != b".gitignore" and _SETTINGS.fullmatch(name) is not None)


def is_lock(path: bytes) -> bool:
    return os.path.basename(path) in _LOCKS


def is_code(path: bytes) -> bool:
    name = os.path.basename(path)
    return _extension(name) in _CODE or _SETTINGS.fullmatch(name) is not None


def is_relevant(path: bytes) -> bool:
    """Source, configuration, or a part of the tests."""
    name = os.path.basename(path)
    if _extension(name) in _DATA or name in _LOCKS or name.startswith((b"requirements", b"Dockerfile")):
        return True
    return is_code(path) or _TESTS.search(path) is not None


def decides_checks(path: bytes) -> bool:
    """A test, or what says which tests run and how."""
    return bool(_TESTS.search(path) or _SETTINGS.fullmatch(os.path.basename(path)))


def _extension(name: bytes) -> bytes:
    return name.rpartition(b".")[2].lower() if b"." in name else b""
