"""Recording and undoing on a real folder. A shell command between two notes stands for a call."""

import os
import random
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing

import pytest

from headrace.undo import copying, undoing
from headrace.undo.keeping import database, forget
from headrace.undo.merging import merged
from headrace.undo.recording import Recorder

START = """
mkdir -p src/deep gone/below empty to-file; seq 30 >src/a; echo b >src/deep/b; echo g >gone/below/g; echo t >to-file/t
echo f >to-folder; echo x >run.sh; chmod 600 run.sh; ln -s src/a link; ln -s nowhere dangling; printf '\\0\\1' >binary
echo built >.gitignore; echo ignored >built; echo odd >"$(printf 'caf\\351')"
"""
EVERYTHING = """
sed -i s/^2$/two/ src/a; rm -r gone empty to-file to-folder built dangling caf*; echo now >to-file; chmod 755 run.sh
mkdir -p to-folder new/er/__pycache__; echo in >to-folder/in; echo n >new/er/n; touch new/er/__pycache__/n.pyc
ln -sfn src/deep link; mv src/deep/b src/c; printf '\\0\\2' >binary; chmod 555 new/er; chmod 750 src
"""


class Folder:
    def __init__(self, root):
        self.data, self.path = root / "data", root / "folder"
        self.path.mkdir(parents=True)
        self.user(START)

    def user(self, command):
        subprocess.run(["bash", "-ec", command], cwd=self.path, check=True)

    def call(self, command, run="run"):
        recorder = Recorder(self.data, str(self.path))
        recorder.note(run, 1)
        self.user(command)
        recorder.note(run, -1)

    def undo(self, run="run", **flags):
        return undoing.undo(self.data, run, str(self.path), **flags)

    def state(self):
        def of(path):
            mode = path.lstat().st_mode
            return mode, path.readlink() if stat.S_ISLNK(mode) else stat.S_ISREG(mode) and path.read_bytes()

        return {str(path.relative_to(self.path)): of(path) for path in self.path.rglob("*")}

    def kept(self):
        with closing(sqlite3.connect(database(self.data))) as connection:
            return [data for (data,) in connection.execute("SELECT data FROM contents")]


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


def test_every_kind_of_change_is_taken_back_wherever_the_undo_is_interrupted(tmp_path, monkeypatch):
    def stopping(real):
        def act(*arguments, **options):
            real(*arguments, **options)
            if not next(left, 1):
                raise KeyboardInterrupt

        return act

    left, after = iter(()), 0
    for name in ("rename", "unlink", "rmdir", "fchmod", "symlink"):
        monkeypatch.setattr(os, name, stopping(getattr(os, name)))
    while True:
        folder = Folder(tmp_path / str(after := after + 1))
        before = folder.state()
        folder.call(EVERYTHING)
        left = reversed(range(after))
        try:
            folder.undo()
            break
        except KeyboardInterrupt:
            assert not folder.undo().plan.conflicts
        finally:
            assert folder.state() == before, after
    assert after > 20


def test_a_read_only_folder_is_opened_for_the_undo_and_closed_again(folder):
    folder.user("chmod 555 src/deep")
    before = folder.state()
    folder.call("chmod u+w src/deep; echo n >src/deep/new; echo changed >src/deep/b; chmod u-w src/deep")
    bound_by_modes = [] if os.getuid() else ["setpriv", "--bounding-set=-dac_override"]
    code = "import pathlib, sys; from headrace.undo.undoing import undo; undo(pathlib.Path(sys.argv[1]), *sys.argv[2:])"
    subprocess.run([*bound_by_modes, sys.executable, "-c", code, folder.data, "run", folder.path], check=True)
    assert folder.state() == before


@pytest.mark.parametrize(
    ("agent", "user", "conflicts"),
    [
        ("sed -i s/^2$/two/ src/a", "sed -i s/^two$/2.0/ src/a", [b"src/a"]),
        ("sed -i s/^2$/two/ src/a", "rm src/a", [b"src/a"]),
        ("mkdir new; echo n >new/n", "echo mine >>new/n", [b"new", b"new/n"]),
        ("rm binary", "echo mine >binary", [b"binary"]),
        ("rm src/deep/b", "rmdir src/deep; ln -s ../empty src/deep", [b"src/deep/b"]),
        ("rm to-folder; mkdir to-folder", "touch to-folder/mine", [b"to-folder"]),
    ],
)
def test_a_conflict_is_named_and_changes_nothing_unless_it_is_skipped(folder, agent, user, conflicts):
    folder.call(f"{agent}; touch other")
    folder.user(user)
    mine = folder.state()
    assert (sorted(folder.undo().plan.conflicts), folder.state()) == (conflicts, mine)
    folder.undo(skip=True)
    assert folder.state() == {path: state for path, state in mine.items() if path != "other"}


def test_force_sets_the_users_version_aside(folder):
    before = folder.state()
    folder.call("echo agent >src/deep/b")
    folder.user("echo mine >src/deep/b")
    assert (folder.undo(force=True).aside / "src/deep/b").read_text() == "mine\n"
    assert folder.state() == before


def test_the_users_lines_modes_and_files_stay_and_so_do_a_later_runs(folder):
    folder.call("sed -i s/^2$/two/ src/a; mkdir new; touch new/n")
    folder.user("sed -i s/^9$/nine/ src/a; chmod 700 src/a; touch new/mine")
    folder.call("sed -i s/^20$/twenty/ src/a", "later")
    assert not folder.undo().plan.conflicts
    words = [line for line in (folder.path / "src/a").read_text().split() if not line.isdigit()]
    assert (words, (folder.path / "src/a").stat().st_mode & 0o777) == (["nine", "twenty"], 0o700)
    assert [path.name for path in (folder.path / "new").iterdir()] == ["mine"]


def test_a_folder_that_stops_counting_as_a_cache_is_not_taken_for_new(folder):
    folder.user("mkdir node_modules; touch package.json node_modules/{.package-lock.json,patched.js}")
    before = folder.state()
    folder.call("rm package.json")
    folder.undo()
    assert folder.state() == before


def test_a_moved_file_with_no_copy_is_never_removed_and_secrets_are_not_copied(folder, monkeypatch):
    monkeypatch.setattr(copying, "MAX_FILE_BYTES", 1000)
    folder.user("seq 1000 >large; echo TOKEN=1 >.env")
    folder.call("seq 2000 >made", "maker")
    aside = folder.undo("maker").aside
    assert (len((aside / "made").read_text().split()), (folder.path / "made").exists()) == (2000, False)
    folder.call("mv large moved")
    assert sorted(folder.undo(force=True).plan.conflicts) == [b"large", b"moved"]
    assert (folder.path / "moved").exists()
    assert b"TOKEN=1\n" not in folder.kept()


def test_runs_share_contents_and_forgetting_one_drops_only_its_own(folder):
    folder.call("echo one >binary", "first")
    count = len(folder.kept())
    folder.call("echo two >binary", "second")
    assert len(folder.kept()) == count + 1
    forget(folder.data, ["first"])
    assert b"\0\1" not in folder.kept()
    aside = folder.undo("second").aside
    assert (folder.path / "binary").read_text() == "one\n"
    forget(folder.data, ["second"])
    assert (folder.kept(), aside.exists()) == ([], False)


def test_a_merge_has_the_changes_of_both_sides_or_is_refused():
    chance, clean = random.Random(6), 0
    for _ in range(300):
        base = [b"%d\n" % number for number in range(12)]
        (i, new_i), (j, new_j) = (
            (at, [b"%s\n" % name] * chance.randrange(3))
            for at, name in zip(sorted(chance.choices(range(12), k=2)), (b"x", b"y"), strict=True)
        )
        one, other = base[:i] + new_i + base[i + 1 :], base[:j] + new_j + base[j + 1 :]
        result = merged(*map(b"".join, (base, one, other)))
        if j - i > 1:
            clean += 1
            assert result == b"".join(base[:i] + new_i + base[i + 1 : j] + new_j + base[j + 1 :])
        elif one != other:
            assert result is None
    assert clean > 100
    assert merged(b"a\nx\nx\nx\nx\nb\n", b"a\nx\nx\nx\nb\n", b"a\nx\nx\nx\nmine\nx\nb\n") is None


GIT = 'git() { command git -c user.name=T -c user.email=t@example.org "$@"; };'


@pytest.mark.parametrize("top", [".", ".."])
def test_nothing_is_undone_or_given_up_on_another_branch(folder, top):
    folder.user(f"{GIT} git init -qb main {top}; git add .; git commit -qm One")
    folder.call("echo new >new; rm binary")
    folder.user(f"{GIT} git add .; git commit -qm Two; git checkout -qb other; git rm -q new; git commit -qm Three")
    there = folder.state()
    assert sorted(folder.undo().plan.conflicts) == [b"binary", b"new"]
    folder.undo(skip=True)
    assert folder.state() == there
    folder.user("git checkout -q main")
    assert sorted(folder.undo().plan.steps) == [b"binary", b"new"]


def test_a_new_name_for_the_same_commit_is_not_another_branch(folder):
    folder.user(f"{GIT} git init -qb main; git add .; git commit -qm One")
    folder.call("rm binary")
    folder.user("git checkout -qb other")
    assert list(folder.undo().plan.steps) == [b"binary"]


def test_of_two_runs_in_calls_at_once_neither_takes_the_others_changes_for_its_own(folder):
    recorder = Recorder(folder.data, str(folder.path))
    for run, calls, then in [("a", 1, ":"), ("b", 1, "touch either"), ("b", -1, "touch of-a"), ("a", -1, ":")]:
        recorder.note(run, calls)
        folder.user(then)
    plans = [folder.undo(run).plan for run in "ab"]
    assert [(list(each.steps), list(each.conflicts)) for each in plans] == [([b"of-a"], [b"either"]), ([], [b"either"])]


def test_an_executor_that_outlives_a_prune_of_all_its_runs_copies_the_folder_again(folder, monkeypatch):
    monkeypatch.setattr("headrace.undo.recording.is_settled", lambda *_: True)
    before, recorder = folder.state(), Recorder(folder.data, str(folder.path))
    for run, command in [("pruned", ":"), ("next", "rm binary")]:
        forget(folder.data, ["pruned"])
        recorder.note(run, 1)
        folder.user(command)
        recorder.note(run, -1)
    folder.undo("next")
    assert folder.state() == before
