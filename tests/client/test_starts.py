"""A task's own starting files: packed by a client, checked at intake, and cloned or unpacked by an executor."""

import gzip
import io
import os
import shutil
import socket
import subprocess
import tarfile

import psutil
import pytest
import tomlkit

from headrace import Start
from headrace.client import tasks
from headrace.client.folders import pack_folder
from headrace.errors import UsageError
from headrace.snapshots import archives
from headrace.testing import call
from tests.support.waiting import PATIENCE_SECS, wait_for
from tests.support.web import web  # noqa: F401

# ruff: noqa: F811
GIT = {f"GIT_{who}_{what}": "t@example.org" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}


def sh(folder, command):
    folder.mkdir(parents=True, exist_ok=True)
    return subprocess.check_output(["bash", "-ec", command], cwd=folder, env=os.environ | GIT, text=True)


def echo(request):
    """Runs each message as a command, and answers with its output."""
    last = request.texts("user")[-1]
    return request.texts("tool")[-1] if request.messages[-1]["role"] == "tool" else call("bash", command=last)


def tar(*members):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, fields in members:
            member = tarfile.TarInfo(name)
            for field, value in fields.items():
                setattr(member, field, value)
            archive.addfile(member, io.BytesIO(bytes(member.size)))
    return packed.getvalue()


def unpacked(folder, into):
    into.mkdir()
    archives.unpack(pack_folder(folder), into)
    return {str(path.relative_to(into)): path.read_bytes() for path in into.rglob("*") if path.is_file()}


@pytest.mark.parametrize("sent", ["main", "worktree"])
def test_a_repository_is_sent_whole_without_its_secrets(tmp_path, sent):
    sh(
        tmp_path / "main",
        """git init -qb trunk; echo '*.log' >.gitignore; echo kept >kept.log; git add -f .; git commit -qm One
        git remote add origin https://me:SECRET@example.org/r.git; git config http.extraheader 'Bearer SECRET'
        git config url.https://SECRET@example.org/.insteadOf https://example.org/; git worktree add -q ../worktree
        for file in .git/FETCH_HEAD .git/hooks/pre-push .git/logs/HEAD; do echo SECRET >>$file; done""",
    )
    sh(tmp_path / sent, "mkdir src; echo SECRET | tee .env src/.ENV.local src/a.log; echo new >src/new")
    files = unpacked(tmp_path / sent, tmp_path / "copy")
    assert not [name for name, content in files.items() if b"SECRET" in content]
    said = sh(tmp_path / "copy", "git fsck; git log --format=%s; git status --short; git remote get-url origin")
    assert said == "One\n?? src/\nhttps://example.org/r.git\n"


def test_only_what_branches_tags_and_the_index_reach_is_sent_and_no_staged_secret(tmp_path):
    sh(
        tmp_path / "sent",
        """git init -qb trunk; echo a >a; git add .; git commit -qm One; git tag -am Tag v1
        echo SECRET-amended >b; git add b; git commit -qm Two; echo b >b; git commit -qam Two --amend
        echo SECRET-stashed >.env; git stash -uq; echo SECRET-unstaged >.env; git add .env; git reset -q
        echo SECRET-staged >.env; echo staged >c; git add .; git checkout -q --detach""",
    )
    unpacked(tmp_path / "sent", tmp_path / "copy")
    assert not sh(tmp_path / "copy", "git cat-file --batch-all-objects --batch | grep -a SECRET || :")
    said = sh(tmp_path / "copy", "git fsck; git log --format=%s trunk; git tag; git status --short; git show :c")
    assert said == "Two\nOne\nv1\nA  c\nstaged\n"


@pytest.mark.parametrize("how", ["--depth 1 file://$PWD", "--filter=blob:none file://$PWD", "--shared ."])
def test_a_clone_that_lacks_or_borrows_objects_is_sent(tmp_path, how):
    sh(
        tmp_path / "origin",
        f"""git init -qb trunk; git config uploadpack.allowFilter true
        for word in One Two; do echo $word >a; git add a; git commit -qm $word; done; git clone -q {how} ../sent""",
    )
    unpacked(tmp_path / "sent", tmp_path / "copy")
    shutil.rmtree(tmp_path / "origin")
    assert sh(tmp_path / "copy", "git fsck; git status --short; git show origin/HEAD:a") == "Two\n"


def test_a_repository_with_no_commit_is_sent_and_headraces_own_folders_are_not(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_HOME", str(tmp_path / "sent/home"))
    sh(
        tmp_path / "sent",
        """git init -qb trunk; mkdir -p home one/nats two/executor nats; ln -s id two/executor/home
        touch home/config.toml one/nats/server.lock two/secret nats/server.conf""",
    )
    unpacked(tmp_path / "sent", tmp_path / "copy")
    assert sh(tmp_path / "copy", "ls; git status --short --branch") == "nats\n## No commits yet on trunk\n?? nats/\n"


@pytest.mark.parametrize("around", ["", "git init -q; echo sent >.gitignore"])
def test_a_folder_that_is_no_repository_goes_by_its_own_gitignore(tmp_path, around):
    sh(tmp_path, f"{around}\nmkdir -p sent/out; cd sent; touch a out/b; printf 'out/\\r\\n' >.gitignore")
    assert sorted(unpacked(tmp_path / "sent", tmp_path / "copy")) == [".gitignore", "a"]


def test_files_that_are_compressed_already_are_sent_whole_among_others(tmp_path):
    sh(tmp_path / "sent", "echo a >a; head -c 99999 /dev/urandom | tee b.png >d.zip; seq 99999 >c")
    files = {path.name: path.read_bytes() for path in (tmp_path / "sent").iterdir()}
    assert unpacked(tmp_path / "sent", tmp_path / "copy") == files


def test_an_empty_folder_can_be_sent(tmp_path):
    (tmp_path / "sent").mkdir()
    assert unpacked(tmp_path / "sent", tmp_path / "copy") == {}


LINK = {"type": tarfile.SYMTYPE, "linkname": "elsewhere"}


@pytest.mark.parametrize(
    ("packed", "problem"),
    [
        (tar(("/a", {})), "leads out"),
        (tar(("a/../../b", {})), "leads out"),
        (tar(("link", LINK), ("link/a", {})), "leads out"),
        (tar(("a", {}), ("./a", LINK)), "twice"),
        (tar(("a", {"type": tarfile.LNKTYPE, "linkname": "absent"})), "not a plain file"),
        (tar(("a", {"type": tarfile.FIFOTYPE})), "not a plain file"),
        (tar(("a" * 256, {})), "no file can be named"),
        (tar(("a", {"pax_headers": {"comment": "x" * 100_000}})), "headers are too long"),
        (gzip.compress(tar(("a", {"size": 3000}), ("b", {"size": 3000}))), "more than"),
        (tar(("a", {}), ("b", {}))[:700], "not a whole tar"),
        (gzip.compress(tar(("a", {})))[:-9], "not a whole tar"),
        (b"plain text", "not a whole tar"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_archive_is_refused(packed, problem, monkeypatch):
    monkeypatch.setattr(archives, "MAX_BYTES", 5000)
    with pytest.raises(tarfile.TarError, match=problem):
        archives.check(packed)


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"start": "https://me:SECRET@site.test/r"}, "has a user"),
        ({"start": "https://site.test/r?token=SECRET"}, "has a user"),
        ({"start": "file:///r"}, "https://"),
        ({"start": "git@site.test:r"}, "https://"),
        ({"start": Start(repository="https://site.test/r", ref="--all")}, "not a branch"),
        ({"start": Start(files={"src/": ""})}, "can be named"),
        ({"start": Start()}, "exactly one"),
        ({"start": "absent"}, "no folder"),
        ({"start": Start(files={"a": ""}), "run_id": "r"}, "Only a new run"),
    ],
)
def test_a_bad_start_is_refused_before_it_is_sent(fields, problem):
    with pytest.raises(UsageError, match=problem) as refusal:
        tasks.new_task("Go.", **fields)
    assert "SECRET" not in str(refusal.value)


def test_starting_files_are_step_0_and_outlive_a_lost_disk(headrace_stack, make_agent, tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "PART_BYTES", 30_000)
    sh(tmp_path / "sent", "echo task >both; head -c 99999 /dev/urandom >large; ln -s absent docs")
    stack = headrace_stack(echo, make_agent({f"context/{name}": "context\n" for name in ("both", "only", "docs/a")}))
    client = stack.client
    first = client.run("cat both only; readlink docs; echo more >>both", start=tmp_path / "sent", address="here")
    assert first.response == "task\ncontext\nabsent\n"
    assert [(each.path, each.patch[-12:]) for each in client.diff(first.run_id)] == [("both", " task\n+more\n")]
    assert client.read_file(first.run_id, "large", at=0) == (tmp_path / "sent/large").read_bytes()
    shutil.rmtree(stack.workspace(first.run_id))
    second = client.run("cat both", start=Start(files={"both": "late"}), address="here")
    assert second.response.startswith("task\nmore\n")

    assert client.run("bin/go", start=Start(files={"bin/go": "#!/bin/sh\necho went"})).response == "went\n"
    refused = client.run("true", start=Start(files={"../a": ""}))
    assert (refused.reason, "leads out" in refused.error) == ("invalid_task", True)


def test_files_wait_for_the_first_call_of_a_later_turn_or_a_fork(headrace_stack, make_agent):
    agent = make_agent({"headrace.toml": "[verification]\ntest = []\nbuild = []\n"})
    client = headrace_stack(lambda it: "Hi." if it.texts("user")[-1] == "Hi." else echo(it), agent).client
    run = client.run("Hi.", start=Start(files={"a": "mine"})).run_id
    assert [client.run("cat a", run_id=each).response for each in (client.fork(run), run)] == ["mine", "mine"]


def test_a_repository_is_cloned_in_the_sandbox_from_listed_hosts(headrace_stack, make_agent, web, monkeypatch):
    commit = sh(
        web.root / "private",
        """git init -qb main work; cd work
        for name in pull side main; do echo $name >a; git add a; git commit -qm $name; git branch $name-was; done
        git branch side side-was; git update-ref refs/pull/1/head pull-was; git update-server-info
        git rev-parse side""",
    ).strip()
    monkeypatch.setenv("CLONE_TOKEN", "sesame")
    credential = {"host": web.api, "value": "Bearer ${CLONE_TOKEN}"}
    policy = {"setup_hosts": web.listed(web.api), "credentials": {"git": credential}}
    client = headrace_stack(echo, make_agent({"headrace.toml": tomlkit.dumps({"sandbox": policy})})).client

    def cloned(host, ref=None):
        start = Start(repository=f"https://{host}/private/work/.git", ref=ref)
        return client.run("cat a; git status --short; git branch --show-current; grep -r sesame .; :", start=start)

    expected = {None: "main\nmain\n", "side": "side\nside\n", "refs/pull/1/head": "pull\n", commit: "side\n"}
    results = {ref: cloned(web.api, ref) for ref in expected}
    assert {ref: result.error or result.response for ref, result in results.items()} == expected
    assert web.header("Authorization") == ["Bearer sesame"]
    assert client.read_file(results[None].run_id, "a", at=0) == b"main\n"
    assert cloned(web.api, "absent").reason == "workspace_failed"
    web.requests.clear()
    assert "`setup_hosts`" in cloned(web.other).error
    assert not web.requests


def test_a_cancel_ends_a_clone(headrace_stack, make_agent, web):
    def is_cloning():
        return any(f"http://{host}/r.git" in (each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"]))

    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(PATIENCE_SECS)
        host = f"site.test:{silent.getsockname()[1]}"
        settings = tomlkit.dumps({"sandbox": {"setup_hosts": web.listed(host)}})
        client = headrace_stack(echo, make_agent({"headrace.toml": settings})).client
        ticket = client.submit("true", start=f"http://{host}/r.git")
        with silent.accept()[0] as cloning:
            cloning.settimeout(PATIENCE_SECS)
            assert cloning.recv(4096).startswith(b"GET /r.git")
            assert is_cloning()
            client.cancel(client.run_id(ticket))
            wait_for(lambda: not is_cloning())
        assert client.wait(ticket).state == "cancelled"


def test_the_commands_take_a_folder(cli, model, tmp_path):
    model.script = echo
    sh(tmp_path / "sent", "echo sent >a")
    assert cli.json("run", "cat a; rm a", "--from", "../sent", "--model", "openai/scripted")["response"] == "sent\n"
    assert (tmp_path / "sent/a").exists()
    assert "--ref needs" in cli("submit", "Go.", "--from", "../sent", "--ref", "main", status=2).stderr
