"""Arguments and options that several commands have."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option


def _one_of(metavar: str, *words: str) -> Any:
    listed = ", ".join(f"`{word}`" for word in words[:-1])
    return Option(metavar=metavar, help=f"{listed} or `{words[-1]}`.", autocompletion=lambda: list(words))


RunId = Annotated[str, Argument(metavar="RUN")]
RunIds = Annotated[list[str] | None, Argument(metavar="[RUN]...")]
Wait = Annotated[bool, Option("--wait", help="Wait for the result, and print it.")]
Files = Annotated[list[Path] | None, Option("--file", metavar="PATH", help="Attach this file. May be repeated.")]
Source = Annotated[
    str | None, Option("--from", metavar="DIR|URL", help="Start from a copy of this folder or Git repository.")
]
Ref = Annotated[str | None, Option("--ref", metavar="REF", help="With --from URL: the branch, tag or commit.")]
Sender = Annotated[str | None, Option("--as", metavar="NAME", help="Who sends it.")]
Person = Annotated[str | None, Option("--as", metavar="NAME", help="Who you are; by default, your user name.")]
Batch = Annotated[Path | None, Option(metavar="FILE", help="A JSON Lines file with a task or a string on each line.")]
BatchName = Annotated[
    str | None, Option(metavar="NAME", help="What the ids of the batch's tasks start with; by default the file's name.")
]
InState = Annotated[
    list[str] | None, Option("--state", metavar="STATE", help="Only runs in this state. May be repeated.")
]
OfAgent = Annotated[str | None, Option(metavar="NAME", help="Only this agent's runs; by default those of --agent.")]
Model = Annotated[str | None, Option(metavar="PROVIDER/NAME", help="In place of the agent's own model.")]
Sandbox = Annotated[str | None, _one_of("BACKEND", "default", "container", "microsandbox", "local")]
Autonomy = Annotated[str | None, _one_of("PRESET", "ask", "conservative", "balanced", "auto-accept", "yolo")]
