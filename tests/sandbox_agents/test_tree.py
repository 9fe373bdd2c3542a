"""The hash tree, kept up to date through random edits, against a fresh scan and against the files themselves."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from blake3 import blake3
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.sandbox_agents.tree import scanning
from headrace.sandbox_agents.tree.nodes import File, differences, leaves
from headrace.sandbox_agents.tree.scanning import TooLargeError, Tree, is_settled, stamp_of, written
from tests.support.waiting import wait_for

PATHS = st.lists(st.sampled_from(["a", "b", "\udcff\n"]), min_size=1, max_size=3).map("/".join)
VERBS = st.sampled_from(["write", "write", "disguise", "chmod", "link", "folder", "remove", "move"])
EDITS = st.tuples(VERBS, PATHS, PATHS, st.binary(max_size=2))


def edit(root, verb, name, other, content):
    path = root / name
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        match verb:
            case "write":
                path.write_bytes(content)
            case "disguise":
                disguise(path)
            case "chmod" if path.is_file():
                path.chmod(path.stat().st_mode ^ 0o100)
            case "link":
                path.symlink_to(f"nowhere/{other}")
            case "folder":
                path.mkdir()
            case "remove":
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            case "move":
                path.replace(root / other)


def disguise(path):
    """Other content, with the same size and mtime."""
    before = path.stat()
    path.write_bytes(bytes(byte ^ 1 for byte in path.read_bytes()))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def settle(root):
    """Until the tree trusts the stamps of all that is there."""
    for path in (root, *root.rglob("*")):
        stamp = stamp_of(path.lstat())
        wait_for(lambda stamp=stamp: is_settled(stamp, scanning.time.time_ns()))


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.lists(EDITS, min_size=1, max_size=8), st.booleans()), min_size=2, max_size=5))
def test_a_kept_tree_equals_a_fresh_one_and_differences_lead_from_each_to_the_next(rounds):
    with TemporaryDirectory() as name:
        root, tree, before, known = Path(name), Tree(name), None, {}
        for edits, settled in rounds:
            for each in edits:
                edit(root, *each)
            if settled:
                settle(root)
            now = tree.scan()
            assert now == Tree(name).scan()
            for path, old, new in differences(before, now):
                assert known.pop(path, None) == old
                known |= {path: new} if new else {}
            assert known == dict(leaves(now))
            on_disk = {os.fsencode(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}
            digests = {path: leaf.digest for path, leaf in known.items() if isinstance(leaf, File)}
            assert digests == {path: blake3(content).digest() for path, content in on_disk.items()}
            before = now


def test_only_what_changed_is_read_again_and_a_disguised_edit_has_changed(tmp_path, monkeypatch):
    for name in ("same", "disguised", "rewritten"):
        (tmp_path / name).write_text("one")
    settle(tmp_path)
    tree, opened, real = Tree(str(tmp_path)), [], scanning.open_file
    first, stamps = tree.scan(), tree.stamps
    monkeypatch.setattr(scanning, "open_file", lambda name, fd: opened.append(name) or real(name, fd))
    assert (tree.scan() is first, opened) == (True, [])

    disguise(tmp_path / "disguised")
    (tmp_path / "rewritten").write_text("one")
    assert [path for path, _, _ in differences(first, tree.scan())] == [b"disguised"]
    assert opened == list(written(stamps, tree.stamps)) == [b"disguised", b"rewritten"]


def test_the_portable_hash_leaves_out_what_a_checkout_would_lose(tmp_path):
    (tmp_path / "file").write_text("one")
    first = Tree(str(tmp_path)).scan()
    (tmp_path / "file").chmod(0o600)
    (tmp_path / "empty").mkdir()
    os.mkfifo(tmp_path / "pipe")
    second = Tree(str(tmp_path)).scan()
    assert (second.portable == first.portable, second.digest == first.digest) == (True, False)


def test_a_tree_past_its_limit_is_refused(tmp_path):
    tmp_path.joinpath(*"d" * (scanning.MAX_DEPTH + 1)).mkdir(parents=True)
    with pytest.raises(TooLargeError, match="nested"):
        Tree(str(tmp_path)).scan()
