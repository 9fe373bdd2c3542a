"""The options of `config` and `trust`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from headrace.cli.command import Target, command
from headrace.cli.options import Autonomy, Model, Sandbox

app = typer.Typer()
config = typer.Typer(rich_markup_mode=None)
app.add_typer(config, name="config")

Global = Annotated[bool, Option("--global", help="The file for all of your agents, and not the project's.")]


@command(config, project="inspect", default=True)
async def show(
    target: Target,
    defaults: Annotated[bool, Option("--defaults", help="Also list the keys that nothing sets.")] = False,
    model: Model = None,
    sandbox: Sandbox = None,
    autonomy: Autonomy = None,
) -> int:
    """Print the settings, each with its layer and file; or check or change them."""
    from headrace.cli.config import show

    return show(target, model, sandbox, autonomy, defaults=defaults)


@command(config, project="inspect")
async def validate(target: Target) -> int:
    """Report what is wrong in the settings and resources."""
    from headrace.cli.config import validate

    return validate(target)


@command(config, project="inspect")
async def edit(target: Target, for_all: Global = False) -> int:
    """Open the file in $VISUAL or $EDITOR, and check it. With no editor or no terminal, print its path."""
    from headrace.cli.config import edit

    return edit(target, for_all=for_all)


@command(config, project="inspect")
async def set(
    target: Target,
    key: Annotated[str, Argument(metavar="KEY", help="Such as limits.max_steps.")],
    value: Annotated[str, Argument(metavar="VALUE", help="A TOML value, or plain text.")],
    for_all: Global = False,
) -> None:
    """Set one key, and keep the file's comments."""
    from headrace.cli.config import set_value

    set_value(target, key, value, for_all=for_all)


@command(config, project="ignore")
async def schema(target: Target) -> None:
    """Print the JSON Schema of the settings, for editors."""
    import json

    from headrace.cli import output
    from headrace.config.schema import json_schema

    output.data(json.dumps(json_schema(), indent=2))


@command(app, project="ignore")
async def trust(
    target: Target,
    folder: Annotated[Path | None, Argument(metavar="[DIR]", help="By default, the working directory.")] = None,
    revoke: Annotated[bool, Option("--revoke", help="Take the trust back.")] = False,
    listing: Annotated[bool, Option("--list", help="Print the trusted folders.")] = False,
) -> None:
    """Let a folder's settings, code and resources count whenever it is the working directory."""
    from headrace.cli.trusting import trust

    trust(target, folder or target.agent, revoke=revoke, listing=listing)
