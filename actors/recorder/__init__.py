"""The recorder: projects every run's journal into DuckDB, and answers queries."""

from headrace.actors.recorder.actor import start

__all__ = ["start"]
