"""The tool that `code_execution = "sandbox"` adds."""

from typing import Annotated

from msgspec import Meta

from headrace.agent.builtin import Arguments, spec
from headrace.messages.revision import Route
from headrace.run.workers import CODE_TOOL


class RunPython(Arguments, frozen=True):
    """Run a Python program in the workspace, and get what it prints. Each call is a new process.

    The program can call your other tools with keyword arguments, as in `tools.read_file(path="a.txt")`; `tools` needs
    no import. A call returns the result as text, so use `json.loads` on JSON. If it fails, it raises `ToolError`. You
    see only what is printed, so use this to loop over many calls or to filter large results. Call directly the tools
    that ask a person, need approval, load skills or are agents.
    """

    code: str
    timeout_secs: Annotated[float, Meta(gt=0, description="When to stop it. Its tool calls count.")] | None = None


RUN_PYTHON = spec(CODE_TOOL, RunPython, Route("executor", risk="destructive"))
