"""The tasks of a firing. Every scheduler makes the same ones, so each starts work once."""

from collections.abc import Sequence
from typing import Any

from headrace import ids
from headrace.messages.schedules import Dispatch, Firing, Schedule
from headrace.messages.wire import Task, TaskOptions, checked_task
from headrace.schedules import times

EXPIRE_SECS = 12 * 3600
"""Long enough for a request from the night to be seen, and over before the next night."""


def tasks_of(
    agent: str,
    schedule: Schedule,
    firing: Firing,
    dispatches: Sequence[Dispatch],
    data: Any = None,
    agents_expire_secs: float | None = None,
    salt: str = "",
) -> list[Task]:
    """Raises `UsageError` for a dispatch that no task can carry."""
    context = {"schedule": schedule.name, "due": times.local(schedule, firing.due).isoformat(timespec="seconds")}
    context |= {} if data is None else {"data": data}
    return [
        checked_task(
            Task(
                f"schedule:{agent}:{schedule.name}:{firing.id}:{ids.key(f'{salt} {number}')[:16]}",
                dispatch.text,
                agent=agent,
                metadata=dispatch.metadata | {"schedule": schedule.name, "firing": firing.id},
                context=context if dispatch.context is None else dispatch.context,
                principal=firing.principal or f"schedule:{schedule.name}",
                options=TaskOptions(expire_secs=schedule.expire_secs or agents_expire_secs or EXPIRE_SECS),
                reply_to=dispatch.destination or schedule.destination,
            )
        )
        for number, dispatch in enumerate(dispatches, 1)
    ]
