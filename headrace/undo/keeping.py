"""The undo database of a data folder: each content once, each folder as it was last seen, and each run's changes."""

import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec
from blake3 import blake3

from headrace import ids
from headrace.errors import DamagedError, SetupError
from headrace.sandbox_agents.tree.scanning import Stamp
from headrace.snapshots.layers import Content, Directory, Item, Symlink
from headrace.snapshots.restoring import remove

State = Content | Directory | Symlink | None

_BUSY_SECS = 600
_SCHEMA = """
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS contents (digest BLOB UNIQUE, data BLOB);
CREATE TABLE IF NOT EXISTS seen (
    folder BLOB, path BLOB, digest BLOB, entry BLOB, PRIMARY KEY (folder, path)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS runs (
    run TEXT PRIMARY KEY, folder BLOB, in_call INT DEFAULT 0, old_head TEXT, new_head TEXT, last_head TEXT, gap TEXT
);
CREATE TABLE IF NOT EXISTS edits (
    number INTEGER PRIMARY KEY, run TEXT, path BLOB, old_digest BLOB, new_digest BLOB, edit BLOB, open INT, shown INT
);
CREATE INDEX IF NOT EXISTS edits_of_run ON edits (run, path);
"""


class Edit(msgspec.Struct, frozen=True, array_like=True):
    old: State
    new: State
    unsure: bool = False
    """It was found after a call that nobody saw the end of, or while another run had a call too."""


class Seen(msgspec.Struct, frozen=True, array_like=True, gc=False):
    item: Item
    stamp: Stamp | None


class Record(NamedTuple):
    run: str
    folder: bytes
    in_call: bool
    old_head: str | None
    new_head: str | None
    last_head: str | None
    """Where HEAD was at its last call, whoever had put it there."""
    gap: str | None
    """Why a call went unrecorded."""


Edits = dict[bytes, list[Edit]]

_encode = msgspec.msgpack.encode
_decode_seen = msgspec.msgpack.Decoder(Seen).decode
_decode_edit = msgspec.msgpack.Decoder(Edit).decode


def database(data: Path) -> Path:
    return data / "undo" / "undo.sqlite"


def replaced_by_undo(data: Path, run: str) -> Path:
    return data / "undo" / "replaced" / ids.key(run)


@contextmanager
def keeping(data: Path) -> Iterator["Keep"]:
    """One transaction, which is on disk when the block ends."""
    file = database(data)
    data.mkdir(mode=0o700, parents=True, exist_ok=True)
    file.parent.mkdir(mode=0o700, exist_ok=True)
    try:
        with closing(sqlite3.connect(file, _BUSY_SECS, isolation_level=None)) as connection:
            if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'edits_of_run'").fetchone():
                connection.executescript(_SCHEMA)
            connection.execute("BEGIN IMMEDIATE")
            yield Keep(connection)
            connection.execute("COMMIT")
    except sqlite3.Error as error:
        raise SetupError(f"{file} cannot be used: {error}. Make room, or remove it to give up undo so far.") from None


def forget(data: Path, runs: Collection[str]) -> None:
    """Drop these runs' undo data, and all that no other run needs. It blocks, and is safe beside runs."""
    if database(data).exists():
        with keeping(data) as keep:
            keep.forget(runs)
        for run in runs:
            remove(replaced_by_undo(data, run))


@dataclass(frozen=True, slots=True)
class Keep:
    _sql: sqlite3.Connection

    def put(self, content: bytes) -> bytes:
        digest = blake3(content).digest()
        self._sql.execute("INSERT OR IGNORE INTO contents VALUES (?, ?)", (digest, content))
        return digest

    def get(self, digest: bytes) -> bytes:
        row = self._sql.execute("SELECT data FROM contents WHERE digest = ?", (digest,)).fetchone()
        if row is None or blake3(row[0]).digest() != digest:
            raise DamagedError("A file that was kept for undo is damaged. Restore the data folder from a backup.")
        return bytes(row[0])

    def seen(self, folder: bytes) -> dict[bytes, Seen]:
        rows = self._sql.execute("SELECT path, entry FROM seen WHERE folder = ?", (folder,))
        return {path: _decode_seen(entry) for path, entry in rows}

    def has_seen(self, folder: bytes) -> bool:
        return bool(self._sql.execute("SELECT 1 FROM seen WHERE folder = ?", (folder,)).fetchone())

    def see(self, folder: bytes, news: dict[bytes, Seen | None]) -> None:
        gone = ((folder, path) for path, seen in news.items() if not seen)
        self._sql.executemany("DELETE FROM seen WHERE folder = ? AND path = ?", gone)
        rows = ((folder, path, _digest(seen.item), _encode(seen)) for path, seen in news.items() if seen)
        self._sql.executemany("INSERT OR REPLACE INTO seen VALUES (?, ?, ?, ?)", rows)

    def enrol(self, run: str, folder: bytes) -> Record:
        self._sql.execute("INSERT OR IGNORE INTO runs (run, folder) VALUES (?, ?)", (run, folder))
        return Record(*self._sql.execute("SELECT * FROM runs WHERE run = ?", (run,)).fetchone())

    def update(self, record: Record) -> None:
        self._sql.execute("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?)", record)

    def records(self) -> list[Record]:
        """The one that has worked last comes first."""
        return [Record(*row) for row in self._sql.execute("SELECT * FROM runs ORDER BY rowid DESC")]

    def add(self, run: str, edits: Iterable[tuple[bytes, Edit]], *, shown: bool = True) -> None:
        """Those that are not `shown` are the steps of an undo, and no part of the run's diff."""
        rows = ((run, path, _digest(edit.old), _digest(edit.new), _encode(edit), shown) for path, edit in edits)
        self._sql.executemany("INSERT INTO edits VALUES (NULL, ?, ?, ?, ?, ?, 1, ?)", rows)

    def close(self, run: str, paths: Iterable[bytes]) -> None:
        self._sql.executemany("UPDATE edits SET open = 0 WHERE run = ? AND path = ?", ((run, path) for path in paths))

    def edits(self, run: str, *, only_open: bool) -> Edits:
        """For each path, from the first on. Two become one unless somebody else changed the path between them."""
        found: Edits = {}
        query = "SELECT path, edit FROM edits WHERE run = ? AND CASE WHEN ? THEN open ELSE shown END ORDER BY number"
        for path, data in self._sql.execute(query, (run, only_open)):
            edit, chain = _decode_edit(data), found.setdefault(path, [])
            if chain and chain[-1].new == edit.old:
                edit = Edit(chain[-1].old, edit.new, chain.pop().unsure or edit.unsure)
            if edit.old != edit.new:
                chain.append(edit)
        return dict(sorted(found.items()))

    def forget(self, runs: Collection[str]) -> None:
        for statement in ("DELETE FROM runs WHERE run = ?", "DELETE FROM edits WHERE run = ?"):
            self._sql.executemany(statement, ((run,) for run in runs))
        self._sql.execute("DELETE FROM seen WHERE folder NOT IN (SELECT folder FROM runs)")
        self._sql.execute(
            "DELETE FROM contents WHERE digest NOT IN "
            "(SELECT digest FROM seen UNION SELECT old_digest FROM edits UNION SELECT new_digest FROM edits)"
        )


def _digest(item: Item | None) -> bytes:
    return item.digest if isinstance(item, Content) else b""
