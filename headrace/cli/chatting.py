"""The options of `chat`, and `completion`. Like those of `app`, each imports its code when it runs."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from headrace.cli import COMPLETION_VARIABLE
from headrace.cli.command import Target, command
from headrace.cli.options import Autonomy, Model, Person, Ref, Sandbox, Source

app = typer.Typer()


@command(app, project="tell")
async def chat(
    target: Target,
    run: Annotated[str | None, Argument(metavar="[RUN]", help="With --resume: which run.")] = None,
    model: Model = None,
    workspace: Annotated[Path | None, Option(metavar="DIR", help="Work in place in this folder.")] = None,
    source: Source = None,
    ref: Ref = None,
    resume: Annotated[bool, Option("--resume", help="Continue a run, by default the agent's latest.")] = False,
    move: Annotated[bool, Option("--move", help="With --resume: go on under the agent as it is now.")] = False,
    connect: Annotated[bool, Option("--connect", help="Talk to a deployment that is up, and host nothing.")] = False,
    to: Annotated[str | None, Option(metavar="NAME", help="As --connect, with this published agent.")] = None,
    person: Person = None,
    sandbox: Sandbox = None,
    autonomy: Autonomy = None,
) -> int:
    """Talk with an agent in the terminal."""
    server = target.server(find=connect or to is not None)
    from headrace.cli.chat import chat
    from headrace.cli.run import Request

    request = Request(
        [run] if run else [],
        model,
        workspace,
        resume,
        sandbox,
        move=move,
        person=person,
        autonomy=autonomy,
        source=source,
        ref=ref,
    )
    return await chat(target, server, request, connect or to is not None, to)


@app.command()
def completion(shell: Annotated[Literal["bash", "zsh", "fish"], Argument(help="Which shell.")]) -> None:
    """Print the script that has a shell complete commands and options."""
    from typer.completion import get_completion_script  # type: ignore[attr-defined]

    typer.echo(get_completion_script(prog_name="headrace", complete_var=COMPLETION_VARIABLE, shell=shell))
