from headrace.agent.folder import load_agent
from headrace.sandbox_agents.toolchains import find_toolchains
from headrace.sandbox_agents.wire import Read
from tests.sandbox_agents.programs import needs

SET_UP = """set -e; mkdir -p repo lib; cd lib; git init -q; git commit -q --allow-empty -m lib; cd ../repo; git init -q
mkdir -p tools/hooks app; touch tools/hooks/keep; echo PUBLIC=1 >.env.test; git add -f .
git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm first; git worktree add -q ../tree
git config core.hooksPath tools/hooks; echo KEY=secret | tee .env app/.env ../tree/.env"""


def projects(box):
    needs("git")
    assert (done := box(f"cd {box.root}; {SET_UP}", backend="local")).exit_code == 0, done.text
    return box.root / "repo", box.root / "tree"


def test_in_place_commits_work_and_what_git_would_run_cannot_change(box):
    repo, tree = projects(box)
    git = repo / ".git"
    for folder in (repo, tree):
        options = {"run": folder.name, "in_place": folder}
        done = box("echo x >new; git add -A; git commit -qm second; git show --name-only --format=", **options)
        assert done.text == "new\n"
        assert "secret" not in box("cat .env app/.env; grep -r KEY .", **options).text
        assert "secret" not in box(Read(".env"), **options).text
        for change in (
            "git config core.pager less",
            "mv .git old",
            "echo >.env",
            "mv tools old",
            "touch tools/hooks/pre-commit",
            f"touch {git}/hooks/pre-commit",
            f"echo >>{git}/modules/lib/config",
            f"echo >>{git}/worktrees/tree/commondir",
            f"mv {git}/modules {git}/old",
        ):
            assert box(change, **options).is_error, change
        assert "pager" not in (git / "config").read_text()
        assert "moved aside" in box(f"echo /nowhere >{git}/commondir", **options).text
        assert not (git / "commondir").exists()


def test_a_refused_change_to_gits_configuration_is_explained(box):
    repo, _ = projects(box)
    assert "configuration, and the agent's own files, cannot be changed" in box("git config a.b c", in_place=repo).text


def test_git_prunes_no_worktree_that_is_merely_out_of_sight(box):
    repo, tree = projects(box)
    box(f"git -C {repo} worktree add -q ../second", backend="local")
    for folder in (repo, box.root / "second"):
        done = box(f"git worktree prune -v; git gc -q; ls -A {tree}", run=folder.name, in_place=folder)
        assert done.text == ".git\n"


def test_the_environment_that_headrace_runs_from_cannot_change(box, monkeypatch):
    (venv := box.root / "project" / ".venv").mkdir(parents=True)
    monkeypatch.setattr("sys.prefix", str(venv))
    box("touch .venv/start.pth other; mv .venv old", in_place=venv.parent)
    assert sorted(path.name for path in venv.parent.rglob("*")) == [".venv", "other"]


def test_an_agent_below_the_workspace_cannot_change(box):
    (agent := box.root / "project" / "bots" / "mine").mkdir(parents=True)
    (agent / "instructions.md").write_text("Work.")
    command = "touch bots/mine/headrace.toml bots/other; mv bots old"
    box(command, in_place=box.root / "project", agent=load_agent(agent))
    assert sorted(path.name for path in agent.parent.rglob("*") if ".refused-" not in path.name) == [
        "instructions.md",
        "mine",
        "other",
    ]


def test_an_agent_that_works_in_its_own_folder_cannot_change_what_its_next_start_loads(box):
    (agent := box.root / "project").mkdir()
    own = {"agent.py": "from .helper import agent", "helper.py": "import headrace\nagent = headrace.Agent()"}
    for name, text in own.items():
        (agent / name).write_text(text)
    loaded = load_agent(agent)
    for name in (*own, "__pycache__/agent.pyc", "Headrace.toml", "tools/new.py", "tools.py", "helper/__init__.py"):
        done = box(f"mkdir -p $(dirname {name}); echo changed >{name}", in_place=agent, agent=loaded)
        assert "Read-only" in done.text or "moved aside" in done.text, name
        assert not (agent / name).exists() or (agent / name).read_text() == own[name]
    assert box("echo x | tee README.md main.py", in_place=agent, agent=loaded).text == "x\n"


def test_without_namespaces_an_agents_own_folder_is_refused(refused_box):
    (agent := refused_box.root / "project").mkdir()
    (agent / "instructions.md").write_text("Work.")
    assert "agent's own files" in refused_box("true", in_place=agent, agent=load_agent(agent)).error


def test_secrets_that_the_user_saves_again_stay_hidden(box):
    repo, _ = projects(box)
    box("true", in_place=repo)
    (repo / "draft").write_text("KEY=secret")
    (repo / "draft").rename(repo / ".env")
    assert box("wc -c <.env", in_place=repo).text == "0\n"


def test_secrets_behind_a_link_stay_hidden_in_the_next_run(box):
    (folder := box.root / "project" / "settings").mkdir(parents=True)
    (folder / "production").write_text("KEY=secret")
    (folder.parent / ".env").symlink_to("settings/production")
    box("mv settings moved; rm .env", in_place=folder.parent)
    assert box("cat */production | wc -c", run="next", in_place=folder.parent).text == "0\n"


def test_a_forged_git_file_opens_no_other_repository(box):
    repo, _ = projects(box)
    (folder := box.root / "plain").mkdir()
    (folder / ".git").write_text(f"gitdir: {repo}/.git/worktrees/tree")
    (folder / ".env.test").touch()
    assert box(f"cat .env.test {repo}/.git/HEAD", in_place=folder).text.startswith(f"cat: {repo}/.git/HEAD: No such")


def test_without_namespaces_a_repository_is_refused_unless_the_guard_is_waived(refused_box):
    repo, _ = projects(refused_box)
    assert "guard_workspace = false" in refused_box("true", in_place=repo).error
    assert refused_box("git commit -q --allow-empty -m x", in_place=repo, guard_workspace=False).exit_code == 0


def test_toolchains_are_readable_and_their_neighbours_are_not(tmp_path):
    programs = [".cargo/bin", ".local/bin", ".pyenv/shims", ".nvm/versions/node/v22/bin"]
    rest = [".pyenv/versions", ".nvm/versions/node/v22/lib"]
    for name in (*programs, *rest, ".cargo/credentials.toml", ".local/share", ".ssh"):
        (tmp_path / name).mkdir(parents=True)
    path = ":".join(str(tmp_path / name) for name in (*programs, ""))
    roots = find_toolchains({"HOME": str(tmp_path), "PATH": path}).roots
    assert {root for root in roots if root.startswith(str(tmp_path))} == {str(tmp_path / n) for n in programs + rest}


def test_a_projects_own_environment_comes_first_and_a_forged_one_opens_nothing(box):
    (folder := box.root / "project").mkdir()
    (other := box.root / "other" / "bin").mkdir(parents=True)
    (other / "python").write_text("secret")
    box(f"python3 -m venv --without-pip {folder}/.venv", backend="local")
    assert box("python -c 'import sys; print(sys.prefix)'", in_place=folder).text == f"{folder}/.venv\n"
    box(f"ln -sf {other}/python .venv/bin/python", in_place=folder)
    assert "No such file" in box("cat .venv/bin/python", run="next", in_place=folder).text
