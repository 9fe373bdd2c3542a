"""The command line. It only wires the rest together."""

from headrace.cli.app import app


def main() -> None:
    app(prog_name="headrace")
