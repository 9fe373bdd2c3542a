"""What every command shares: its options, its event loop, and how it reports an error."""

import inspect
import logging
import os
import sys
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from headrace.cli import INTERRUPTED, output
from headrace.cli.target import Target
from headrace.errors import HeadraceError

__all__ = ["Target", "command"]

Body = Callable[..., Coroutine[Any, Any, int | None]]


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


def command(app: typer.Typer) -> Callable[[Body], Body]:
    """Register a coroutine that takes a `Target` first and may return an exit status."""

    def register(body: Body) -> Body:
        shared = inspect.signature(_shared).parameters

        def invoke(**arguments: Any) -> None:
            target = Target(**{name: arguments.pop(name) for name in shared})
            _exit(_status(lambda: body(target, **arguments)))

        _, *own = inspect.signature(body).parameters.values()
        parameters = [*own, *shared.values()]
        invoke.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        app.command(body.__name__, help=body.__doc__)(invoke)
        return body

    return register


def _status(start: Callable[[], Coroutine[Any, Any, int | None]]) -> int:
    import uvloop

    output.reserve_stdout()
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%H:%M:%S")
    level = os.environ.get("HEADRACE_LOG", "").upper()
    logging.getLogger("headrace").setLevel(logging.getLevelNamesMapping().get(level, logging.WARNING))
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
        output.error(f"{error.filename or 'The output'} cannot be used: {error.strerror or error}.")
        return 1


def _exit(status: int) -> None:
    """At once: the interpreter would wait for a tool's thread, which nothing can stop."""
    import atexit

    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
