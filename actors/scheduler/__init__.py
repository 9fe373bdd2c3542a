"""The scheduler turns due times and triggers into tasks. Any number may run."""

from headrace.actors.scheduler.actor import start

__all__ = ["start"]
