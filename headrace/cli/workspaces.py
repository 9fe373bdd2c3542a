"""The commands for a run's files. Like those of `app`, each imports its code when it runs."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from headrace.cli.command import Target, command
from headrace.cli.options import RunId

app = typer.Typer()

At = Annotated[int | None, Option(min=0, metavar="STEP", help="As it was after this step. 0 is the run's start.")]


@command(app)
async def files(
    target: Target,
    run: RunId,
    path: Annotated[str, Argument(metavar="[PATH]", help="A file to print, or a folder to keep to.")] = "",
    at: At = None,
    diff: Annotated[bool, Option("--diff", help="Print what has changed, as a patch.")] = False,
    since: Annotated[int | None, Option(min=0, metavar="STEP", help="Diff from this step, not the start.")] = None,
    export: Annotated[Path | None, Option(metavar="DIR", help="Write the files into this new folder.")] = None,
    git: Annotated[bool, Option("--git", help="Also list or compare what .git folders hold.")] = False,
    steps: Annotated[bool, Option("--steps", help="List the steps, and which of them changed files.")] = False,
) -> None:
    """List, read, compare or export a run's files."""
    from headrace.cli.files import Query, files

    await files(target, Query(run, path, at, diff, since, export, git, steps))


@command(app)
async def fork(target: Target, run: RunId, at: At = None) -> None:
    """Open a new run with this one's conversation and files."""
    from headrace.cli.files import fork

    await fork(target, run, at)


@command(app)
async def undo(
    target: Target,
    run: Annotated[str | None, Argument(metavar="[RUN]", help="By default, the last that has changes here.")] = None,
    skip: Annotated[bool, Option("--skip-conflicts", help="Undo all that does not conflict.")] = False,
    force: Annotated[bool, Option("--force", help="Undo conflicts too, and set your versions aside.")] = False,
) -> int:
    """Take back what a run in place has changed, and keep your own edits."""
    from headrace.cli.in_place import undo

    return undo(target, run, skip, force)
