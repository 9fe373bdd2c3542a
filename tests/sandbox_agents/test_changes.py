import os
import shutil
import subprocess

import pytest

from headrace.sandbox_agents import changes
from headrace.sandbox_agents.wire import Diff, Mark


@pytest.fixture
def diff_of(tmp_path, monkeypatch):
    """The diff of what the second script does to what the first has made."""
    (workspace := tmp_path / "work space").mkdir()
    monkeypatch.chdir(workspace)
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}

    def diff(before, change, skip_small=False):
        subprocess.run(["bash", "-ec", before], env=environment, check=True, capture_output=True)
        assert not changes.perform(Mark("m"), str(tmp_path), environment).is_error
        subprocess.run(["bash", "-ec", change], env=environment, check=True, capture_output=True)
        done = changes.perform(Diff("m", skip_small), str(tmp_path), environment)
        assert not done.is_error, done.text
        return done.text

    return diff


def listed(diff):
    return diff.partition("\n\n")[0].splitlines()[1:]


@pytest.mark.parametrize("start", ["true", "git init"])
def test_every_kind_of_change_is_shown_and_no_secret(diff_of, start):
    diff = diff_of(
        f"{start}; echo old > a; echo gone > b; echo same > c; echo x > run; echo S=1 > .env; mkdir sub node_modules",
        "echo new > a; rm b; touch c; chmod +x run; printf é > 'sub/é f'; printf '\\0' > bin; ln -s .env link;"
        "echo S=2 > .env; echo S=3 > sub/.ENV.local; echo x > node_modules/m; mkfifo pipe; echo x > $'\\xff\\n'",
    )
    assert listed(diff) == [
        *("changed a", "deleted b", "added bin (not shown)", "added link (now: link)", "changed run (now: executable)"),
        *("added sub/é f", "added \ufffd\\n"),
    ]
    assert "--- a/a\n+++ b/a\n@@ -1 +1 @@\n-old\n+new\n" in diff
    assert "-gone" in diff
    assert "S=" not in diff


def test_git_says_what_is_ignored_and_commits_and_inner_repositories_hide_nothing(diff_of):
    diff = diff_of(
        "git init; echo '*.log' > .gitignore; echo 1 > kept.log; git add -f kept.log; echo x > dirty; git init inner",
        "echo 2 > kept.log; echo x > other.log; echo x > inner/a; echo x > new; git add new; echo dirty >> .gitignore;"
        "git -c user.name=n -c user.email=n@localhost commit -m m",
    )
    assert listed(diff) == ["changed .gitignore", "added inner/a", "changed kept.log", "added new"]


@pytest.mark.parametrize(
    ("change", "shown"), [("true", False), ("seq 5 > a", False), ("seq 6 > a", True), ("touch a b", True)]
)
def test_a_few_lines_in_one_file_are_small(diff_of, change, shown):
    assert bool(diff_of("true", change, skip_small=True)) == shown


@pytest.mark.parametrize("big", ["seq 9000", "seq -f %0900g 1000"])
def test_a_long_diff_is_cut_and_keeps_the_short_patches(diff_of, big):
    diff = diff_of("true", f"{big} > a; echo short > b; head -c 2000000 /dev/zero | tr '\\0' x > c")
    assert listed(diff) == ["added a", "added b", "added c (not shown)"]
    assert "+short" in diff
    assert diff.endswith("Read the files for the rest.]")
    assert len(diff.splitlines()) <= changes.MAX_DIFF_LINES + 1
    assert len(diff) < changes.MAX_DIFF_BYTES + 100


def test_a_lost_mark_is_an_error_and_not_an_empty_diff(diff_of, tmp_path):
    diff_of("echo a > a", "true")
    shutil.rmtree(tmp_path / ".cache")
    assert changes.perform(Diff("m", False), str(tmp_path), {}).is_error
