"""The command line. It only wires the rest together."""

import os
import sys

INTERRUPTED = 130
COMPLETION_VARIABLE = "_HEADRACE_COMPLETE"
"""A shell sets it to ask for completions."""


def main() -> None:
    try:
        from headrace.cli.app import app

        if COMPLETION_VARIABLE in os.environ:
            from typer.completion import completion_init  # type: ignore[attr-defined]

            completion_init()
        app(prog_name="headrace", complete_var=COMPLETION_VARIABLE)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
