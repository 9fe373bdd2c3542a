"""What skills and `run_python` need of the sandbox, with and without namespaces."""

import asyncio

from msgspec.structs import replace

from headrace.actors.executor.code import run_code
from headrace.actors.executor.specs import Specs
from headrace.messages.sandbox import SandboxPolicy
from headrace.sandbox_agents.wire import Command


def test_a_lent_folder_can_be_read_but_not_changed_and_its_neighbours_stay_hidden(main_box):
    lent, other = (main_box.folders.data / "skills" / name for name in ("lent", "other"))
    for folder in (lent, other):
        folder.mkdir(parents=True)
        (folder / "a").write_text(folder.name)
    main_box("true")
    spec = Specs(SandboxPolicy(), main_box.folders, None).spec("run", SandboxPolicy(), in_place=False)
    command = Command(f"exec 2>/dev/null; echo x >> {lent}/a; chmod 0 {lent}/a; rm {lent}/a; cat {other}/a {lent}/a; :")
    done = main_box.portal.call(main_box.link.perform, "run", replace(spec, lent=(str(lent),)), command, 60, len)
    assert done.text == "lent"
    assert (lent / "a").stat().st_mode & 0o400


def test_code_reaches_its_pipes(main_box):
    main_box("true")
    tmp = str(main_box.folders.private("run") / "tmp")
    code = "tools['x' * 200]()"  # The executor turns this down itself, so no supervisor is needed.
    done = asyncio.run(run_code(code, tmp, None, lambda command: asyncio.wrap_future(main_box.begin(command))))
    assert "ToolError: This program can call no more tools." in done.text
    assert "length <= 128" in done.text
