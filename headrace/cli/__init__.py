"""The command line. It only wires the rest together."""

import sys

INTERRUPTED = 130


def main() -> None:
    try:
        from headrace.cli.app import app

        app(prog_name="headrace")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
