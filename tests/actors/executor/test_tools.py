import io
import tarfile

import pytest

from headrace.actors.executor.folders import Folders
from headrace.testing import call


def results(stack):
    return stack.model.requests[-1].texts("tool")


def test_the_model_works_on_a_seeded_workspace_with_every_tool(headrace_stack, make_agent):
    script = [
        call("write_file", path="src/a.txt", content="one\n"),
        call("edit_file", path="src/a.txt", old="one", new="two"),
        call("read_file", path="src/a.txt") + call("list_files"),
        call("bash", command="cat notes.txt src/a.txt; exit 3"),
        "done",
    ]
    stack = headrace_stack(script, make_agent({"context/notes.txt": "seeded\n"}))
    result = stack.client.run("Work.")
    assert result.state == "completed", result.error
    assert results(stack)[2:] == ["two\n", "notes.txt\nsrc/\nsrc/a.txt", "seeded\ntwo\n[Exit status 3.]"]
    assert (stack.workspace(result.run_id) / "notes.txt").stat().st_mtime > 1e9


@pytest.mark.parametrize("name", ["../../escaped", "link/escaped"])
def test_a_seed_that_leads_outside_leaves_nothing_behind(tmp_path, name):
    link, seed = tarfile.TarInfo("link"), io.BytesIO()
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
    with tarfile.open(fileobj=seed, mode="w") as archive:
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo(name))
    folders = Folders(tmp_path)
    folders.open()
    with pytest.raises(tarfile.ExtractError, match="out of the workspace"):
        folders.make_workspace("run", seed.getvalue())
    assert not (tmp_path / "escaped").exists()
    assert not list((tmp_path / "workspaces").iterdir())
