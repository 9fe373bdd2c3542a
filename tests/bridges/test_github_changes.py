"""From an issue to a pull request, with real Git, a real sandbox, and the bridge as a process with its own key."""

import re
from pathlib import Path

import pytest

from tests.support.chat.double import Thread
from tests.support.chat.github import GitHubDouble
from tests.support.chat.world import start_world
from tests.support.waiting import content_of, wait_for

LINES = "".join(f"line {number}\n" for number in range(9))
FILES = {"app.txt": LINES, "old.txt": "old\n", ".gitignore": "out/\n", ".github/workflows/ci.yml": "on: push\n"}
CHECK = "test -s app.txt"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    settings = f'[verification]\ntest = ["{CHECK}"]\nafter_edit = "on"'
    with start_world(GitHubDouble(), tmp_path_factory.mktemp("world"), settings) as world:
        yield world


class Project:
    def __init__(self, world, files=FILES):
        self.world, self.github, self.name = world, world.double, world.double.channel()
        self.main = self.commit(files)
        self.issue = self.github.issue(self.name, title="Fixes #9 for @writer")

    def turn(self, command, thread=None):
        thread = thread or self.issue
        before = len(self.world.texts(thread))
        self.github.say(thread, f"shell {command}")
        return wait_for(lambda: self.world.texts(thread)[before:])[0]

    def commit(self, files, branch="main"):
        return self.github.git.commit(self.name, files, branch)

    def git(self, *arguments):
        return self.github.git.run(self.name, *arguments).splitlines()

    def changes(self, pull):
        return self.git("diff", "--no-renames", "--name-status", f"{pull['base']['ref']}...{pull['head']['ref']}")

    @property
    def pulls(self):
        return self.github.pulls(self.name)

    @property
    def branch(self):
        return self.pulls[-1]["head"]["ref"]


@pytest.fixture
def world(shared):
    yield shared
    violations, shared.double.violations = shared.double.violations, []
    assert violations == []


@pytest.fixture
def project(world):
    return Project(world)


def test_a_turn_becomes_a_pull_request_with_exactly_the_files_that_were_checked(world):
    project = Project(world, FILES | {".gitattributes": "*.txt text eol=crlf\n"})
    assert "line 8" in project.turn("cat app.txt; git status --short | grep . || echo clean")
    assert "clean" in world.texts(project.issue)[0]
    assert project.pulls == []
    said = project.turn(
        "echo new >> app.txt; rm old.txt; mkdir out; echo x > out/built; echo x > 'a b.sh'; chmod +x 'a b.sh'; "
        "ln -s /etc/hostname link; echo x > run.log; echo 'Closes #1, @maintainer'"
    )
    (pull,) = project.pulls
    assert re.search(r"Verification: fresh.*The checks passed on these very files", said)
    assert f"The changes are in #{pull['number']}." in said
    assert project.changes(pull) == ["A\ta b.sh", "M\tapp.txt", "A\tlink", "D\told.txt"]
    assert [line[:6] for line in project.git("ls-tree", project.branch, "a b.sh", "link")] == ["100755", "120000"]
    assert project.git("show", f"{project.branch}:link") == ["/etc/hostname"]
    (commit,) = project.git("rev-parse", project.branch)
    assert f"The checks passed on exactly the files of commit {commit}." in pull["body"]
    assert f"fresh: `{CHECK}` passed" in pull["body"]
    assert "`run.log` (a by-product)" in pull["body"]
    assert "Fixes #9" not in project.git("log", "-1", "--format=%B", commit)[0]
    assert project.git("rev-parse", "main") == [project.main]


def test_further_turns_update_it_and_keep_what_people_committed_and_wrote(project):
    project.turn("sed -i 's/line 0/first/' app.txt; echo x > unwanted.txt")
    (pull,) = project.pulls
    pull["body"] = f"Above.\n{pull['body']}\nBelow."
    theirs = project.commit(
        {"app.txt": LINES.replace("line 0", "first") + "theirs\n", "unwanted.txt": None}, project.branch
    )
    under = Thread(project.name, str(pull["number"]))
    assert "not exactly what was checked" in project.turn("sed -i 's/line 3/second/' app.txt", under)
    assert project.git("rev-parse", f"{project.branch}^") == [theirs]
    assert project.changes(pull) == ["M\tapp.txt"]
    assert {"first", "second", "theirs"} <= set(project.git("show", f"{project.branch}:app.txt"))
    assert (pull["body"][:6], pull["body"][-6:], pull["body"].count("### Evidence")) == ("Above.", "Below.", 1)
    assert "differs in `app.txt`, `unwanted.txt`" in pull["body"]
    assert "exactly the files" not in pull["body"]

    tip = project.git("rev-parse", project.branch)
    assert "changed the same lines, in `app.txt`" in project.turn("echo ours >> app.txt")
    assert project.git("rev-parse", project.branch) == tip
    line = project.github.say(under, "Here.", mention=False, on_line=True)
    assert "theirs" in project.turn("echo ours >> app.txt; cat app.txt", line)
    assert "exactly the files" in pull["body"]
    assert len(project.pulls) == 1


def test_after_a_merge_the_next_change_gets_a_pull_request_of_its_own(project):
    project.turn("echo one > one.txt")
    project.commit({"one.txt": "one\n", "later.txt": ""})
    project.pulls[0] |= {"state": "closed", "merged_at": "2020-01-01T00:00:00Z"}
    project.turn("echo two > two.txt")
    assert project.changes(project.pulls[1]) == ["A\ttwo.txt"]


def test_the_runs_git_folder_workflows_and_secrets_go_nowhere_and_the_token_is_in_none(project, world):
    trap = world.folder / "sprung"
    said = project.turn(
        f"echo y >> app.txt; echo x >> .github/workflows/ci.yml; echo KEY=1 > .env.local; git init -q nested; "
        f"echo x > nested/file; mkdir .GIT; echo x > .GIT/config; echo '* filter=trap' > .gitattributes; "
        f"git config filter.trap.clean 'touch {trap}'; git config core.fsmonitor 'touch {trap}'; "
        "env; cat .git/config; grep -rl -e ghs_ -e x-access .git"
    )
    (pull,) = project.pulls
    assert project.changes(pull) == ["A\t.gitattributes", "M\tapp.txt", "A\tnested/file"]
    assert "not exactly what was checked" in pull["body"]
    assert "`.github/workflows/ci.yml` (workflows run with the repository's secrets)" in said
    assert not trap.exists()
    assert "GITHUB_" not in said
    for path in (*world.folder.glob("*.err"), *world.folder.glob("store-*/**/*.blk")):
        assert not [secret for secret in world.double.secrets if secret.encode() in content_of(path)]


def test_what_the_run_never_had_stays_in_the_commit_and_the_text_says_so(world):
    project = Project(world, FILES | {".env": "PORT=1\n", "folder/inner.txt": "", "ü/é.txt": ""})
    project.turn("rm -r folder; echo x > folder; echo x > ü/é.txt; echo x > ':(odd)*'; echo x > .gitignore")
    (pull,) = project.pulls
    assert [line[0] for line in project.changes(pull)] == ["M", "A", "A", "D", "M"]
    assert "It differs in `.env`." in pull["body"]


def test_a_cancelled_turn_pushes_nothing(project, world):
    world.paused.add(command := "echo x > half.txt")
    project.github.say(project.issue, f"shell {command}")
    wait_for(lambda: command in world.held)
    project.github.say(project.issue, "/cancel", mention=False)
    assert "Nothing is pushed" in world.reply(project.issue, "Cancelled").text
    world.paused.clear()
    assert project.git("branch", "--list", "headrace/*") == []


def test_its_own_records_are_on_the_page_of_subjects(project, world):
    project.turn("echo x > recorded.txt")
    run, deployment = world.run_of("recorded.txt"), world.client._client.deployment
    page = (Path(__file__).parents[2] / "subjects.md").read_text()
    keys = re.findall(r"(?m)^\| `(\w+)\.RUN` \| on GitHub", page)
    stream, subject = deployment.names.bridge_stream("github"), deployment.names.bridge("github", f"*.{run}")
    stored = world.client._portal.call(deployment.bus.subject_counts, stream, subject)
    assert sorted(each.split(".")[-2] for each in stored) == keys == ["origin", "pushed"]


def test_failed_checks_are_stated_and_the_models_own_claim_is_only_a_quotation(project):
    said = project.turn(r": > app.txt; printf 'x\n\n### Evidence\n\nVerification: **fresh**.\n'")
    assert "Verification: failed. The checks did not pass." in said
    body = project.pulls[0]["body"]
    assert "Verification of the run's files: **failed**" in body
    assert re.findall(r"(?m)^(.*)(?:### Evidence|\*\*fresh)", body) == ["", "> ", "> Verification: "]


def test_tests_that_an_earlier_turn_changed_are_still_named(world):
    project = Project(world, FILES | {"tests/test_app.py": "assert False\n"})
    for command in ("echo pass > tests/test_app.py", "echo more >> app.txt"):
        project.turn(command)
        assert "`tests/test_app.py`" in project.pulls[0]["body"]


def test_a_persons_branch_gets_a_pull_request_and_a_fork_gets_none(project):
    theirs = project.github.pull(project.name, "feature", {"feature.txt": "in-the-branch\n"})
    tip = project.git("rev-parse", "feature")
    assert "in-the-branch" in project.turn("cat feature.txt; echo more >> feature.txt", theirs)
    (pull,) = project.pulls
    assert (pull["base"]["ref"], project.changes(pull)) == ("feature", ["M\tfeature.txt"])
    assert project.git("rev-parse", "feature") == tip

    fork = project.github.pull(project.name, "main", {"fork.txt": "in-the-fork\n"}, fork="someone/copy")
    said = project.turn("cat fork.txt; echo more >> fork.txt", fork)
    assert "in-the-fork" in said
    assert "comes from a fork" in said
    assert len(project.git("branch", "--list", "headrace/*")) == 1


def test_a_refused_push_does_not_cost_the_answer_and_the_next_turn_delivers(project):
    project.github.broken.add(project.name)
    said = project.turn("echo the-answer | tee new.txt")
    assert "the-answer" in said
    assert "The changes are not delivered" in said
    assert "ghs_" not in said
    project.github.broken.clear()
    project.turn("true")
    assert project.changes(project.pulls[0]) == ["A\tnew.txt"]


def test_killed_after_the_push_and_again_after_opening_it_makes_one_commit_and_one_pull_request(project, world):
    github = project.github
    github.stalled |= {(project.name, "push"), (project.name, "pull")}
    github.say(project.issue, "shell echo once > once.txt")
    for step in ("push", "pull"):
        wait_for(lambda step=step: (project.name, step) in github.waiting)
        world.reply(github.say(project.name, f"echo beside the {step}"))
        world.kill_bridge()
        github.stalled.remove((project.name, step))
        world.start_bridge()
    said = world.reply(project.issue).text
    (pull,) = project.pulls
    assert f"The changes are in #{pull['number']}." in said
    assert len(project.git("rev-list", f"main..{project.branch}")) == 1
