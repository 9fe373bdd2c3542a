"""What every command shares: its options, its event loop, and how it reports an error."""

import inspect
import logging
import os
import sys
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Option

from headrace.cli import INTERRUPTED, output
from headrace.cli.target import Target
from headrace.errors import HeadraceError, SetupError

__all__ = ["Target", "command"]

Body = Callable[..., Coroutine[Any, Any, int | None]]
Project = Literal["use", "tell", "inspect", "ignore"]
"""What a command does with a project in the working directory. With `tell` it says if that is not trusted, and with
`inspect` it also goes on if `.env` is broken."""


def _shared(
    agent: Annotated[Path | None, Option(metavar="DIR", help="The agent's folder.")] = None,
    nats: Annotated[
        str | None, Option(metavar="URL", envvar="NATS_URL", help="By default, the embedded server.")
    ] = None,
    data: Annotated[Path | None, Option(metavar="DIR", help="For the embedded server and workspaces.")] = None,
    root: Annotated[
        str, Option(metavar="TOKEN", envvar="HEADRACE_ROOT", help="The first token of every subject.")
    ] = "headrace",
    json: Annotated[bool, Option("--json", help="Print JSON, and nothing else.")] = False,
) -> None:
    """The fields of `Target`, as options."""


def command(app: typer.Typer, *, project: Project = "use", default: bool = False) -> Callable[[Body], Body]:
    """Register a coroutine that takes a `Target` first and may return an exit status.

    The `default` one of a group runs when no other is named.
    """

    def register(body: Body) -> Body:
        shared = inspect.signature(_shared).parameters

        def invoke(context: typer.Context, **arguments: Any) -> None:
            def start() -> Coroutine[Any, Any, int | None]:
                if project != "ignore":
                    _enter(context, arguments, project)
                target = Target(**{name: arguments.pop(name) for name in shared})
                return body(target, **arguments)

            if not context.invoked_subcommand:
                _exit(_status(start))
            if any(_is_given(context, name) for name in arguments):
                context.fail(f"Put the options after `{context.invoked_subcommand}`.")

        _, *own = inspect.signature(body).parameters.values()
        first = inspect.Parameter("context", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=typer.Context)
        parameters = [first, *own, *shared.values()]
        invoke.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        if default:
            app.callback(invoke_without_command=True, help=body.__doc__)(invoke)
        else:
            app.command(body.__name__, help=body.__doc__)(invoke)
        return body

    return register


def _enter(context: typer.Context, arguments: dict[str, Any], project: Project) -> None:
    """The options were parsed before `.env` was known, and some have a variable that it may set."""
    from headrace.cli.trusting import enter
    from headrace.config.env_file import exported

    arguments["agent"] = enter(arguments["agent"], tell=project != "use", strict=project != "inspect")
    for option in context.command.params:
        variable = option.envvar
        if option.name and variable in exported and os.environ[variable] and not _is_given(context, option.name):
            try:
                arguments[option.name] = option.process_value(context, os.environ[variable])
            except typer.BadParameter as error:
                raise SetupError(f"{variable} in .env: {error.message}") from None
    _set_log_level()


def _is_given(context: typer.Context, name: str) -> bool:
    return getattr(context.get_parameter_source(name), "name", None) == "COMMANDLINE"


def _set_log_level() -> None:
    level = os.environ.get("HEADRACE_LOG", "").upper()
    logging.getLogger("headrace").setLevel(logging.getLevelNamesMapping().get(level, logging.WARNING))


def _status(start: Callable[[], Coroutine[Any, Any, int | None]]) -> int:
    import uvloop

    output.reserve_stdout()
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%H:%M:%S")
    _set_log_level()
    try:
        return uvloop.run(start()) or 0
    except HeadraceError as error:
        output.error(str(error))
        return error.exit_code
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        return 0
    except OSError as error:
        name = os.fsdecode(error.filename) if isinstance(error.filename, bytes) else error.filename
        output.error(f"{name or 'The output'} cannot be used: {error.strerror or error}.")
        return 1


def _exit(status: int) -> None:
    """At once: the interpreter would wait for a tool's thread, which nothing can stop."""
    import atexit

    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
