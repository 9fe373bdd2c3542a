"""Asking Git about a folder that is to be sent: what it ignores, and what of its repository may go along."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from headrace.env_files import holds_secrets
from headrace.errors import UsageError
from headrace.messages.start import MAX_PACKED_BYTES

_SHARED = ("shallow", "info/exclude", "info/attributes")
_OWN = ("index", "sharedindex.*", "info/sparse-checkout")
"""All that is copied as it is. Logs, hooks and FETCH_HEAD can hold a token."""
_REFS = ("refs/heads", "refs/tags", "refs/remotes")
"""A stash can hold untracked files, and the backup of a rewrite holds what was to be removed."""
_REACHED = ("--all", "--indexed-objects", "--missing=allow-promisor")
_SETTINGS = re.compile(
    r"core\.(repositoryformatversion|filemode|autocrlf|eol|sparsecheckout)|extensions\.objectformat"
    r"|(remote|branch|submodule)\..+\.(url|fetch|promisor|partialclonefilter|remote|merge|active)"
)
_CREDENTIALS = re.compile(r"(?<=://).*@|(?<=[^?#])[?#].*", re.DOTALL)


def ignored(folder: Path) -> set[str]:
    """A folder that is in no repository, or that its repository ignores whole, goes by its own `.gitignore` files."""
    listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    is_below = any((above / ".git").exists() for above in folder.parents)
    if (folder / ".git").exists() or (is_below and _run(folder, "check-ignore", "-q", ".").returncode):
        names = _git(folder, *listing)
    else:
        with TemporaryDirectory() as empty:
            _git(folder, "init", "--quiet", "--bare", "--template=", empty)
            names = _git(folder, f"--git-dir={empty}", "--work-tree=.", *listing)
    return {str(folder / name) for name in names.split("\0") if name}


def copy_repository(folder: Path, copy: Path) -> None:
    """Make the empty `copy` a `.git` for the folder. A worktree or a submodule becomes a repository of its own."""
    own, shared = (
        folder / _git(folder, "--git-dir=.git", "rev-parse", which).removesuffix("\n")
        for which in ("--git-dir", "--git-common-dir")
    )
    for name in ("info", "objects/info", "objects/pack", "refs"):
        (copy / name).mkdir(parents=True)
    (copy / "config").write_bytes(_settings(folder, shared / "config"))
    for base, patterns in ((shared, _SHARED), (own, _OWN)):
        for file in (file for pattern in patterns for file in base.glob(pattern)):
            shutil.copy2(file, copy / file.relative_to(base))
    _copy_refs(folder, copy)
    _copy_objects(folder, shared / "objects", copy)


def _copy_refs(folder: Path, copy: Path) -> None:
    branch = _run(folder, "--git-dir=.git", "symbolic-ref", "--quiet", "HEAD").stdout
    head = b"ref: " + branch if branch else _git(folder, "--git-dir=.git", "rev-parse", "HEAD").encode()
    (copy / "HEAD").write_bytes(head)
    listed = _git(folder, "--git-dir=.git", "for-each-ref", "--format=%(objectname) %(refname) %(symref)", *_REFS)
    packed = []
    for commit, name, target in (line.split(" ") for line in listed.split("\n") if line):
        if target:
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            (copy / name).write_bytes(os.fsencode(f"ref: {target}\n"))
        else:
            packed.append(f"{commit} {name}\n")
    (copy / "packed-refs").write_bytes(os.fsencode("".join(packed)))


def _copy_objects(folder: Path, objects: Path, copy: Path) -> None:
    """Only those that the copy's refs and index reach. Git keeps others for weeks, such as a `.env` once staged."""
    there = (f"--git-dir={copy}", "--work-tree=.", "--literal-pathspecs")
    (borrowing := copy / "objects/info/alternates").write_bytes(os.fsencode(_quoted(str(objects)) + "\n"))
    staged = _git(folder, *there, "ls-files", "-z").split("\0")
    if secrets := [name for name in staged if name and holds_secrets(folder / name)]:
        _git(folder, *there, "-c", "core.logAllRefUpdates=false", "reset", "--quiet", "--", *secrets)
    if int(_git(folder, *there, "rev-list", "--objects", "--disk-usage", *_REACHED)) > MAX_PACKED_BYTES:
        raise UsageError(
            f"The history of {folder} has more than the limit of {MAX_PACKED_BYTES >> 20} MiB. "
            "Name its repository by URL, or work in place."
        )
    quickly = ("--quiet", "--window=0", "--compression=1", "--delta-base-offset", "--non-empty")
    packs = _git(folder, *there, "pack-objects", *quickly, *_REACHED, str(copy / "objects/pack/pack")).split()
    borrowing.unlink()
    if any(objects.glob("pack/*.promisor")):  # Without this mark, a partial clone counts as damaged.
        for name in packs:
            (copy / f"objects/pack/pack-{name}.promisor").touch()


def _settings(folder: Path, file: Path) -> bytes:
    lines = []
    for setting in _git(folder, "config", "--file", str(file), "--list", "-z").split("\0"):
        key, has_value, value = setting.partition("\n")
        if _SETTINGS.fullmatch(key) and "://" not in key:
            section, *middle, name = key.split(".")
            head = f"{section} {_quoted('.'.join(middle))}" if middle else section
            plain = _CREDENTIALS.sub("", value) if "://" in value else value
            lines.append(f"[{head}]\n\t{name} = {_quoted(plain) if has_value else 'true'}\n")
    return os.fsencode("".join(lines))


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _git(folder: Path, *arguments: str) -> str:
    done = _run(folder, *arguments)
    if done.returncode:
        raise UsageError(f"Git cannot read {folder}: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout)


def _run(folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    """A repository's settings could name a monitor to run, and a hook's variables another repository."""
    kept = {name: value for name, value in os.environ.items() if not re.match("GIT_(?!CONFIG)", name)}
    command = ["git", "-c", "core.fsmonitor=", *arguments]
    try:
        return subprocess.run(command, cwd=folder, env=kept, input=b"", capture_output=True)
    except FileNotFoundError:
        raise UsageError("Sending a folder needs Git, which says what to leave out. Install it.") from None
