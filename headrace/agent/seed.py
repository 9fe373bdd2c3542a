"""Packing an agent's `context/` folder, from which each new workspace starts."""

import io
import tarfile
from pathlib import Path

from headrace.env_files import holds_secrets
from headrace.errors import SetupError

MAX_SEED_BYTES = 256 << 20


def pack(folder: Path) -> bytes:
    """A tar archive that depends only on names, contents and whether each file is executable."""
    total = 0

    def clean(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        nonlocal total
        path = folder / member.name
        if path.name == "__pycache__" or (holds_secrets(path) and not member.isdir()):
            return None
        if member.isdev():
            raise SetupError(f"{path} is not a file, a folder or a link. Remove it.")
        if member.issym() and (member.linkname.startswith("/") or not path.resolve().is_relative_to(folder)):
            raise SetupError(f"{path} is a link that leaves {folder.name}/. Put a copy in its place.")
        total += member.size
        if total > MAX_SEED_BYTES:
            raise SetupError(
                f"{folder} holds more than the limit of {MAX_SEED_BYTES >> 20} MiB. "
                "Trim it, or work in place with --workspace."
            )
        member.mode = 0o755 if member.isdir() or member.mode & 0o100 else 0o644
        member.mtime = member.uid = member.gid = 0
        member.uname = member.gname = ""
        return member

    archive = io.BytesIO()
    try:
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for path in sorted(folder.iterdir()):
                tar.add(path, path.name, filter=clean)
    except OSError as error:
        raise SetupError(f"{error.filename} cannot be read: {error.strerror}.") from None
    return archive.getvalue()
