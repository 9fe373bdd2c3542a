"""Reading a JSON Lines file of tasks."""

import sys
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from msgspec import structs

from headrace import ids
from headrace.client.tasks import attached
from headrace.errors import UsageError
from headrace.messages.wire import Task, checked_task

MAX_BYTES = 256 << 20
MAX_TASKS = 100_000
_MAX_NAME_CHARS = 200
_SHOWN_ERRORS = 20
_canonical = msgspec.json.Encoder(order="sorted").encode


def read_batch(
    path: Path, name: str | None, choose: Callable[[Task], str | None], unfit: Callable[[Task], str | None]
) -> list[Task]:
    """Every task, or one error for all the bad lines. `choose` gives a task's agent, and `unfit` its objection.

    A line with no `task_id` gets one from the batch's name, its own content, and the number of equal lines
    before it. So the file can be sent again, also after lines were added, mended or sorted.
    """
    name = (name or path.name)[:_MAX_NAME_CHARS]
    tasks, errors = [], []
    equal: Counter[str] = Counter()
    first_lines: dict[str, int] = {}
    for number, line in enumerate(_content(path).split(b"\n"), 1):
        if not (line := line.removeprefix(BOM_UTF8).strip()):
            continue
        try:
            task, named = _parsed(line)
            task = structs.replace(task, agent=choose(task))
            if not named:
                equal[content := ids.digest(_canonical(task))[:20]] += 1
                task = structs.replace(task, task_id=f"{name}/{content}-{equal[content]}")
            if (first := first_lines.setdefault(task.task_id, number)) != number:
                raise UsageError(f"Its `task_id` is that of line {first}. Give each task its own.")
            attached(task.files)
            if problem := unfit(checked_task(task)):
                raise UsageError(problem)
            tasks.append(task)
        except UsageError as error:
            errors.append(f"\n{path}:{number}: {error}")
        if len(tasks) + len(errors) > MAX_TASKS:
            raise UsageError(f"{path} has more than {MAX_TASKS:,} tasks, the limit for a batch. Split it.")
    if errors:
        more = f"\n... and {len(errors) - _SHOWN_ERRORS:,} more" * (len(errors) > _SHOWN_ERRORS)
        raise UsageError(f"Nothing was sent. Mend these lines:{''.join(errors[:_SHOWN_ERRORS])}{more}")
    if not tasks:
        raise UsageError(f"{path} has no tasks.")
    return tasks


def _content(path: Path) -> bytes:
    try:
        with sys.stdin.buffer if path == Path("-") else path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise UsageError(f"{path} has more than {MAX_BYTES >> 20} MiB, the limit for a batch. Split it.")
    try:
        return data.decode("utf-16").encode() if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else data
    except UnicodeError:
        raise UsageError(f"{path} starts as UTF-16 and is not. Save it as UTF-8.") from None


def _parsed(line: bytes) -> tuple[Task, bool]:
    """The task, and whether the line gave it an id."""
    try:
        given = msgspec.json.decode(line, type=str | dict[str, Any])
        fields = {"text": given} if isinstance(given, str) else given
        return msgspec.convert({"task_id": "-"} | fields, Task), "task_id" in fields
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise UsageError(f'{error}. A line is a string in quotes, or a task such as {{"text": "..."}}.') from None
