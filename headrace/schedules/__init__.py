"""The logic of schedules. It has no I/O, and is told the time."""
