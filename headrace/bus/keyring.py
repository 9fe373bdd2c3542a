"""A folder of keys: a seed for each, the list of their public halves, and the server's file."""

import os
from collections.abc import Collection
from pathlib import Path

import msgspec

from headrace.bus.accounts import accounts
from headrace.bus.credentials import new_seed, public_key, seed_in
from headrace.bus.roles import ROLES, Scope
from headrace.errors import SetupError, UsageError
from headrace.subjects import DEFAULT_POOL, Subjects

SERVER_FILE = "accounts.conf"

_LIST = "keys.json"
_NAMED = ("executor", "bridge")


class _Ring(msgspec.Struct):
    """With this, a seed can leave the folder for its host."""

    root: str
    keys: dict[str, str]
    quota_bytes: int = 0


class Issued(msgspec.Struct, frozen=True):
    keys: dict[str, str]
    """From each key's name to its public half."""
    new: list[str]
    pools: list[str]
    bridges: list[str]
    server_file: str


def issue(
    folder: Path,
    root: str,
    add: Collection[str] = (),
    replace: Collection[str] = (),
    remove: Collection[str] = (),
    quota_bytes: int | None = None,
) -> Issued:
    """Make the keys that are missing, and write the server's file anew. Every other key stays as it is."""
    before = _read(folder, root)
    known, quota_bytes = before.keys, before.quota_bytes if quota_bytes is None else quota_bytes
    standard = [*(role for role in ROLES if role not in _NAMED), f"executor-{DEFAULT_POOL}"]
    wanted = {*standard, *known, *add}
    for key in (*replace, *remove):
        if key not in wanted:
            raise UsageError(f"There is no key `{key}` in {folder}. The keys are: {', '.join(sorted(wanted))}.")
        if key in remove and key in (*standard, *add, *replace):
            raise UsageError(f"The key `{key}` cannot be removed. To shut out its holder, use --replace {key}.")

    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (folder / ".gitignore").exists():
        _write(folder / ".gitignore", "*.nk\n", 0o644)
    keys, new = {}, []
    for key in sorted(wanted - {*remove}):
        file = folder / f"{key}.nk"
        if key in replace or not (key in known or file.exists()):
            _write(file, new_seed() + "\n", 0o600)
            new.append(key)
        keys[key] = _public_half(file) if file.exists() else known[key]
    for key in remove:
        (folder / f"{key}.nk").unlink(missing_ok=True)

    pools, bridges = ([key.partition("-")[2] for key in keys if key.startswith(f"{role}-")] for role in _NAMED)
    _write(
        folder / _LIST, msgspec.json.format(msgspec.json.encode(_Ring(root, keys, quota_bytes)).decode()) + "\n", 0o644
    )
    _write(folder / SERVER_FILE, accounts(keys, Scope(Subjects(root), pools, bridges), quota_bytes), 0o644)
    return Issued(keys, new, pools, bridges, str(folder / SERVER_FILE))


def _read(folder: Path, root: str) -> _Ring:
    file = folder / _LIST
    if not file.exists():
        if (folder / SERVER_FILE).exists():
            raise SetupError(f"{file} is missing, so keys in use would be dropped. Restore it, or use a new folder.")
        return _Ring(root, {})
    try:
        ring = msgspec.json.decode(file.read_text("utf-8-sig"), type=_Ring)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise SetupError(f"{file} cannot be read: {error}. Restore it, or use a new folder.") from None
    if ring.root != root:
        raise UsageError(f"The keys in {folder} are for --root {ring.root}. Give that, or use another folder.")
    if unknown := [key for key in ring.keys if key.partition("-")[0] not in ROLES]:
        raise SetupError(f"{file} has the key `{unknown[0]}`, whose role this release lacks. Upgrade Headrace.")
    return ring


def _public_half(file: Path) -> str:
    if seed := seed_in(file.read_text(errors="replace").replace("\0", "")):
        return public_key(seed)
    raise SetupError(f"{file} holds no NKey seed. Restore it, or make a new one with --replace {file.stem}.")


def _write(file: Path, text: str, mode: int) -> None:
    draft = file.with_name(f".{file.name}")
    draft.unlink(missing_ok=True)
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w") as out:
        out.write(text)
        out.flush()
        os.fsync(out.fileno())
    draft.replace(file)
