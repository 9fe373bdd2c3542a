import io
import tarfile
from pathlib import Path

import pytest

from headrace.actors.calls import Job
from headrace.actors.executor.folders import Folders
from headrace.actors.executor.tools import Tools
from headrace.actors.site import Options, Site
from headrace.messages.entries import CallTool
from headrace.messages.revision import Workspace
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


@pytest.mark.asyncio
@pytest.mark.parametrize("own", [None, Path("/projects/mine")])
async def test_an_order_for_another_folder_is_refused_before_anything_is_touched(own):
    tools = Tools(Site(None, None, None, Options(workspace=own)), None, None, None, "home")
    order = CallTool("1", 0, 0, tool="list_files", arguments={}, workspace=Workspace(in_place="/projects/other"))
    outcome = await tools.perform(Job("run", order, None))
    assert outcome.reason == "workspace_refused" and "/projects/other" in outcome.error
