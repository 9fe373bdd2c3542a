import io
import tarfile

import pytest

from headrace import Task
from headrace.actors import KINDS
from headrace.actors.executor.folders import Folders
from headrace.actors.intake import admit
from headrace.agent.folder import load_agent
from headrace.testing import call
from tests.support.hosting import hosted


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
@pytest.mark.parametrize("own", [None, "mine"])
async def test_an_order_for_another_folder_is_refused_before_anything_is_touched(server, model, tmp_path, own):
    model.script = [call("bash", command="touch f")]
    for name in ("mine", "other"):
        (tmp_path / name).mkdir()
    revision = load_agent(model=model.endpoint).revision
    options = {"data": tmp_path / "data", "workspace": own and tmp_path / own}
    async with hosted(server.url, model, kinds=KINDS, **options) as client:
        plan = revision.plan(revision.id, in_place=str(tmp_path / "other"))
        await admit(client.deployment, Task("t", "Go."), "a" * 20, plan)
        result = await client.wait("t", 30)
    assert (result.reason, str(tmp_path / "other") in result.error) == ("workspace_refused", True)
    assert not list(tmp_path.glob("*/f"))
