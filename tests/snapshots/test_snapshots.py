import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest
import pytest_asyncio
from blake3 import blake3

from headrace import Client
from headrace.errors import DamagedError, UsageError
from headrace.snapshots import layers, packing
from headrace.snapshots.caches import Scanner
from headrace.snapshots.exporting import export
from headrace.snapshots.layers import Content, Directory, Missing, Symlink
from headrace.snapshots.reading import Shelf, Snapshot
from headrace.snapshots.restoring import remove, restore
from headrace.snapshots.saving import Saver
from tests.support.processes import NatsServer
from tests.support.workspaces import picture

pytestmark = pytest.mark.asyncio


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    server = NatsServer(tmp_path_factory.mktemp("server")).start()
    yield server.url
    server.kill()


@pytest_asyncio.fixture
async def shelf(url):
    async with Client.connect(url) as client:
        yield Shelf(client.deployment.blobs, "FILES_default")


@pytest.fixture
def here(tmp_path):
    (tmp_path / "here").mkdir()
    return tmp_path / "here"


@pytest.fixture
def saver(shelf, here):
    return Saver(Scanner(str(here)), shelf, Snapshot())


async def restored(shelf, name, folder):
    await restore(shelf, (await shelf.load(name)).items, Scanner(str(folder)))
    return picture(folder)


def sh(folder, script):
    subprocess.run(["bash", "-ec", script], cwd=folder, check=True)


async def test_bytes_modes_links_times_and_empty_folders_come_back(shelf, saver, here, tmp_path):
    sh(
        here,
        r"""mkdir -p empty shut/in; echo a >shut/in/f; chmod 500 shut/in shut; : >nothing; echo b >$'caf\xe9\n'
        echo c >tool; chmod 751 tool; touch -d @1000 tool; ln tool twin; ln -s /etc/passwd out; ln -s nowhere broken""",
    )
    (here / "large").write_bytes(random.Random(1).randbytes(9 << 20))
    assert await restored(shelf, await saver.save(), tmp_path / "there") == picture(here)
    assert (tmp_path / "there/tool").stat().st_mtime == 1000


async def test_a_restore_touches_only_what_differs_and_writes_through_no_link(shelf, saver, here, tmp_path):
    sh(here, "mkdir d e; echo 1 >d/f; echo 2 >same; echo 3 >g; echo 4 >e/f; mkdir ../outside; echo mine >../outside/f")
    name, before, inode = await saver.save(), picture(here), (here / "same").stat()
    sh(here, "rm -r d g; ln -s ../outside d; ln ../outside/f g; mkdir -p new/a/b; mkfifo pipe; chmod 0 new/a e")
    assert await restored(shelf, name, here) == before
    assert (here / "same").stat().st_ctime_ns == inode.st_ctime_ns
    assert (tmp_path / "outside/f").read_text() == "mine\n"


async def test_a_folder_too_deep_to_scan_is_still_put_back(shelf, saver, here):
    (here / "f").write_text("kept")
    name, before = await saver.save(), picture(here)
    sh(here, f"mkdir -p {'d/' * 1500}")
    assert await restored(shelf, name, here) == before


async def test_every_point_of_a_long_history_comes_back_from_a_few_objects(shelf, here, tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "PACK_BYTES", 50_000)
    chance, saver, points = random.Random(7), Saver(Scanner(str(here)), shelf, Snapshot()), []
    for step in range(150):
        for _ in range(chance.randint(1, 3)):
            path = here.joinpath(*chance.choices("abc", k=chance.randint(1, 3)))
            for parent in reversed(path.relative_to(here).parents[:-1]):
                if (here / parent).is_symlink() or not (here / parent).is_dir():
                    remove(here / parent)
                    (here / parent).mkdir()
            old = path.read_bytes() if path.is_file() else b""
            remove(path)
            cut = chance.randint(0, len(old))
            match chance.randint(0, 6):
                case 0:
                    path.symlink_to("elsewhere")
                case 1:
                    path.mkdir(0o750)
                case 2:
                    pass
                case _:
                    path.write_bytes(old[:cut] + chance.randbytes(chance.choice([0, 9, 3000, 60_000])) + old[cut:])
        needed = saver.snapshot.objects()
        earlier = {name for layer in saver.snapshot.layers for name in layer.sizes} | {p[0] for p in points}
        points.append((await saver.save(), picture(here)))
        assert not (saver.snapshot.objects() - needed) & earlier, "it leans on an object that could have been pruned"
        if step % 40 == 39:
            saver = Saver(Scanner(str(here)), shelf, await shelf.load(points[-1][0]))
    assert len(saver.snapshot.objects()) < 30
    for name, expected in points[::3]:
        assert await restored(shelf, name, tmp_path / "there") == expected


async def test_a_file_that_changes_under_the_saver_is_stored_under_its_true_hash(shelf, here, tmp_path):
    class Overtaken(Scanner):
        def scan(self):
            tree = super().scan()
            if (here / "gone").exists():
                sh(here, "echo 2 >f; rm gone; rm linked; echo secret >../secret; ln -s ../secret linked")
            return tree

    sh(here, "echo 1 >f; echo 1 >gone; echo 3 >linked")
    saver = Saver(Overtaken(str(here)), shelf, Snapshot())
    snapshot = await shelf.load(await saver.save())
    assert snapshot.items.keys() == {b"f"}
    assert await shelf.read([snapshot.items[b"f"]]) == [b"2\n"]
    (here / "f").write_text("1\n")
    assert await restored(shelf, await saver.save(), tmp_path / "there") == picture(here)


async def test_an_insertion_a_copy_and_a_rename_store_little_even_after_a_restart(shelf, saver, here):
    content = random.Random(2).randbytes(500_000)
    (here / "index").write_bytes(content)
    again = Saver(Scanner(str(here)), shelf, await shelf.load(await saver.save()))
    (here / "index").write_bytes(content[:200_000] + b"new" + content[200_000:])
    shutil.copy(here / "index", here / "copy")
    (here / "index").rename(here / "moved")
    await again.save()
    added = again.snapshot.objects() - saver.snapshot.objects()
    assert sum([len(await shelf.blobs.get(shelf.space, name)) for name in added]) < 20_000


async def test_only_what_is_surely_a_cache_is_left_out(saver, here):
    async def missing():
        await saver.save()
        return {path.decode() for path, item in saver.snapshot.items.items() if isinstance(item, Missing)}

    sh(
        here,
        """git init -q; mkdir -p {web,src}/{node_modules,target} .venv venv src/__pycache__; touch __pycache__
        touch web/{package.json,Cargo.toml,target/CACHEDIR.TAG,node_modules/x} .venv/pyvenv.cfg src/target/main.rs""",
    )
    assert await missing() == {"web/target", ".venv", "src/__pycache__"}
    sh(here, "touch web/node_modules/.package-lock.json; git add -f web/target")
    sh(here, "mkdir -p docs/web/node_modules; touch docs/web/node_modules/about; git add docs")
    assert await missing() == {"web/node_modules", ".venv", "src/__pycache__"}
    assert b"web/target/CACHEDIR.TAG" in saver.snapshot.items
    sh(here, "git update-index --split-index")
    assert "web/target" not in await missing()


def file(content=b"data", mode=0o644):
    return Content(mode, 4, blake3(content).digest(), 0, (("", 0, 4),))


async def written_by_hand(shelf, items):
    return await shelf.load(await shelf.blobs.put(shelf.space, layers.encode(b"data", (), items, {})))


@pytest.mark.parametrize(
    "items",
    [
        {b"../f": file()},
        {b"/f": file()},
        {b"..": Directory(0o755), b"../f": file()},
        {b"l": Symlink(b".."), b"l/f": file()},
        {b"a\0": file()},
        {b"a": file(), b"f": file(b"other")},
        {b"f": Content(0o644, 1 << 20, b"", 0, (("", 0, 1 << 20),))},
    ],
)
async def test_a_malformed_snapshot_is_refused_and_nothing_is_exported(shelf, tmp_path, items):
    with pytest.raises(DamagedError):
        await export(shelf, (await written_by_hand(shelf, items)).items, tmp_path / "out")
    assert not list(tmp_path.iterdir())


async def test_an_export_has_no_special_mode_and_no_link_that_leads_out(shelf, tmp_path):
    links = {b"d/up": b"..", b"around": b"d/up/..", b"absolute": b"/etc", b"fine": b"f", b"loop": b"loop"}
    items = {b"d": Directory(0o7777), b"f": file(mode=0o6777)} | {path: Symlink(to) for path, to in links.items()}
    snapshot, mask = await written_by_hand(shelf, items), os.umask(0o022)
    try:
        left_out = await export(shelf, snapshot.items, tmp_path / "out")
    finally:
        os.umask(mask)
    found = picture(tmp_path / "out")
    assert left_out.keys() == {b"around", b"absolute"}
    assert (found["d"][0], found["f"], found["fine"][1]) == ("drwxr-xr-x", ("-rwxr-xr-x", b"data"), Path("f"))
    with pytest.raises(UsageError, match="new or empty"):
        await export(shelf, snapshot.items, tmp_path / "out")


async def test_a_repository_that_is_repacked_under_the_saver_comes_back_whole(shelf, here, tmp_path):
    class Overtaken(Scanner):
        """As by the `git gc` that a commit leaves running in the background."""

        def scan(self):
            tree = super().scan()
            if not any((here / ".git/objects/pack").iterdir()):
                sh(here, "git gc -q")
            return tree

    sh(here, "git init -q; echo 1 >f; git add f; git -c user.name=a -c user.email=a@b commit -qm one")
    name = await Saver(Overtaken(str(here)), shelf, Snapshot()).save()
    assert await restored(shelf, name, tmp_path / "there") == picture(here)
