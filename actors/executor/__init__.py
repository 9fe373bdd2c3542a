"""The executor: runs commands and file tools in each run's sandbox."""

from headrace.actors.executor.actor import start
from headrace.actors.executor.inspection import HostReport, inspect_host

__all__ = ["HostReport", "inspect_host", "start"]
