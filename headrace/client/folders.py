"""Packing a local folder for a task to start from, without the secrets that such a folder tends to hold."""

import gzip
import io
import os
import re
import stat
import subprocess
import tarfile
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from headrace.env_files import holds_secrets
from headrace.errors import UsageError
from headrace.messages.start import MAX_PACKED_BYTES
from headrace.snapshots.layers import MAX_BYTES, MAX_ENTRIES

_SHARED = ("objects", "refs", "reftable", "packed-refs", "shallow", "info/exclude", "info/attributes")
_OWN = ("HEAD", "index", "sharedindex.*", "info/sparse-checkout")
"""All that is sent of `.git`, beside some settings. Logs, hooks and FETCH_HEAD can hold a token."""
_SETTINGS = re.compile(
    r"core\.(repositoryformatversion|filemode|autocrlf|eol|sparsecheckout)|extensions\.(objectformat|refstorage)"
    r"|(remote|branch|submodule)\..+\.(url|fetch|promisor|partialclonefilter|remote|merge|active)"
)
_CREDENTIALS = re.compile(r"(?<=://).*@|(?<=[^?#])[?#].*", re.DOTALL)

_Entry = tuple[str, Path | bytes]


def pack_folder(folder: Path) -> bytes:
    """A gzipped tar archive that depends only on names, contents and whether each file is executable."""
    if not folder.is_dir():
        raise UsageError(f"There is no folder {folder} to start from. Name a folder, or a repository's https:// URL.")
    packed, root = io.BytesIO(), folder.resolve()
    try:
        with gzip.GzipFile("", "wb", 1, packed, mtime=0) as zipped, tarfile.open(fileobj=zipped, mode="w") as archive:
            size = 0
            for count, (name, source) in enumerate(_entries(root, "", _ignored(root)), 1):
                if not (member := _member(name, source)):
                    continue
                size += member.size
                if count > MAX_ENTRIES or size > MAX_BYTES:
                    raise _too_large(folder, f"{MAX_ENTRIES:,} files or {MAX_BYTES >> 30} GiB")
                with source.open("rb") if isinstance(source, Path) and member.isreg() else _held(source) as content:
                    archive.addfile(member, content)
                if packed.tell() > MAX_PACKED_BYTES:
                    raise _too_large(folder, f"{MAX_PACKED_BYTES >> 20} MiB when packed")
    except OSError as error:
        raise UsageError(f"Cannot send {error.filename or folder}: {error.strerror or error}.") from None
    return packed.getvalue()


def _too_large(folder: Path, limit: str) -> UsageError:
    return UsageError(f"{folder} holds more than the limit of {limit}. Name its repository by URL, or work in place.")


def _held(source: Path | bytes) -> io.BytesIO:
    return io.BytesIO(source if isinstance(source, bytes) else b"")


def _member(name: str, source: Path | bytes) -> tarfile.TarInfo | None:
    member = tarfile.TarInfo(name)
    if isinstance(source, bytes):
        member.size = len(source)
    elif stat.S_ISREG((status := source.lstat()).st_mode):
        member.size, member.mode = status.st_size, 0o755 if status.st_mode & 0o100 else 0o644
    elif stat.S_ISDIR(status.st_mode):
        member.type, member.mode = tarfile.DIRTYPE, 0o755
    elif stat.S_ISLNK(status.st_mode):
        member.type, member.linkname = tarfile.SYMTYPE, os.readlink(source)  # noqa: PTH115 - a Path would tidy it.
    else:
        return None
    return member


def _entries(folder: Path, prefix: str, ignored: set[Path]) -> Iterator[_Entry]:
    for path in sorted(folder.iterdir()):
        if path.name == ".git":
            yield from _repository(folder, f"{prefix}.git/")
        elif path in ignored:
            continue
        elif stat.S_ISDIR(path.lstat().st_mode):
            yield prefix + path.name, path
            yield from _entries(path, f"{prefix}{path.name}/", _ignored(path) if (path / ".git").exists() else ignored)
        elif not holds_secrets(path):
            yield prefix + path.name, path


def _ignored(folder: Path) -> set[Path]:
    """A folder that is in no repository, or that its repository ignores whole, goes by its own `.gitignore` files."""
    listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    is_below = any((above / ".git").exists() for above in folder.parents)
    if (folder / ".git").exists() or (is_below and _run(folder, "check-ignore", "-q", ".").returncode):
        names = _git(folder, *listing)
    else:
        with TemporaryDirectory() as empty:
            _git(folder, "init", "--quiet", "--bare", "--template=", empty)
            names = _git(folder, f"--git-dir={empty}", "--work-tree=.", *listing)
    return {folder / name for name in names.split("\0") if name}


def _repository(folder: Path, prefix: str) -> Iterator[_Entry]:
    """A worktree or a submodule becomes a repository of its own."""
    own, shared = (
        folder / _git(folder, "--git-dir=.git", "rev-parse", which).removesuffix("\n")
        for which in ("--git-dir", "--git-common-dir")
    )
    if (shared / "objects/info/alternates").exists():
        raise UsageError(f"{folder} borrows objects from another repository. Send a clone made with --dissociate.")
    yield f"{prefix}config", _settings(folder, shared / "config")
    for base, patterns in ((shared, _SHARED), (own, _OWN)):
        for top in (top for pattern in patterns for top in sorted(base.glob(pattern))):
            name, real = prefix + top.relative_to(base).as_posix(), top.resolve()
            yield name, real
            for path in sorted(real.rglob("*")):
                yield f"{name}/{path.relative_to(real).as_posix()}", path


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
    try:
        return subprocess.run(["git", "-c", "core.fsmonitor=", *arguments], cwd=folder, env=kept, capture_output=True)
    except FileNotFoundError:
        raise UsageError("Sending a folder needs Git, which says what to leave out. Install it.") from None
