"""A task on its way out: built from a caller's arguments, checked, and stored."""

import asyncio
import mimetypes
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex
from typing import Any, Generic, TypedDict, Unpack

import msgspec
from msgspec import structs
from typing_extensions import TypeForm, TypeVar

from headrace import subjects
from headrace.errors import UsageError
from headrace.messages.base import encode
from headrace.messages.schemas import schema_of
from headrace.messages.start import PART_BYTES, Start
from headrace.messages.wire import Command, File, Task, TaskOptions, checked_task
from headrace.store.blobs import MAX_INLINE_BYTES
from headrace.store.deployment import Deployment
from headrace.telemetry import traceparent

MAX_FILE_BYTES = 20 << 20
MAX_FILES_BYTES = 32 << 20
"""For all the files of one task."""
_INLINE_FILES_BYTES = 16 << 10
"""Larger files stay out of the journal, which is read again whenever a run is taken over."""

T = TypeVar("T", default=Any)

Attachment = File | str | os.PathLike[str]


class TaskFields(TypedDict, total=False):
    """The fields of a `Task`, beside its text. `task_id` defaults to a random one."""

    task_id: str | None
    agent: str | None
    run_id: str | None
    address: str | None
    metadata: dict[str, Any] | None
    context: Any
    principal: str | None
    files: Sequence[Attachment] | None
    options: TaskOptions | dict[str, Any] | None
    output_schema: dict[str, Any] | None
    reply_to: str | None
    start: Start | str | os.PathLike[str] | None
    """A folder, a repository's URL or a `Start`: the files of a new run."""


@dataclass(frozen=True, slots=True)
class Ticket(Generic[T]):
    """A task that is on disk."""

    task_id: str
    origin: int = 0
    """Its sequence in the tasks stream, so that an earlier refusal of the same id is not taken for its result."""
    output: TypeForm[T] | None = None
    """The type that its result's `output` is given as."""


def new_task(text: str, command: Command | None = None, **fields: Unpack[TaskFields]) -> Task:
    given: dict[str, Any] = {name: value for name, value in fields.items() if value is not None}
    given.setdefault("task_id", token_hex(12))
    if isinstance(options := given.get("options"), dict):
        try:
            given["options"] = msgspec.convert(options, TaskOptions)
        except msgspec.ValidationError as error:
            known = ", ".join(TaskOptions.__struct_fields__)
            raise UsageError(f"The task's `options` are not valid: {error}. The options are: {known}.") from None
    if "files" in given:
        given["files"] = attached(given["files"])
    if "start" in given:
        given["start"] = start_from(given["start"])
    return checked_task(Task(text=text, command=command, **given))


def start_from(source: Start | str | os.PathLike[str], ref: str | None = None) -> Start:
    """It blocks while a folder is packed."""
    if isinstance(source, Start):
        return source
    if isinstance(source, str) and ("://" in source or not source or ("@" in source and not Path(source).is_dir())):
        return Start(repository=source, ref=ref)
    from headrace.client.folders import pack_folder

    return Start(archive=pack_folder(Path(source)), ref=ref)


async def prepared_task(text: str, output: object, fields: TaskFields) -> Task:
    if source := fields.get("start"):
        fields = fields | {"start": await asyncio.to_thread(start_from, source)}
    return typed_task(text, output, fields)


def typed_task(text: str, output: object, fields: TaskFields) -> Task:
    if output is None:
        return new_task(text, **fields)
    if fields.get("output_schema") is not None:
        raise UsageError("A task has both `output` and `output_schema`. Give one of them.")
    return new_task(text, **fields | {"output_schema": schema_of(output)})


def attached(given: Sequence[Attachment]) -> tuple[File, ...]:
    if isinstance(given, File | str | os.PathLike):
        raise UsageError("`files` is a list. Put the one file in brackets.")
    files, total = [], 0
    for item in given:
        files.append(file := item if isinstance(item, File) else _read(Path(item)))
        total += (size := len(file.data or b""))
        if size > MAX_FILE_BYTES:
            raise UsageError(f"{file.name} has more than {MAX_FILE_BYTES >> 20} MiB, the limit for a file. Shrink it.")
        if total > MAX_FILES_BYTES:
            raise UsageError(f"The files have more than {MAX_FILES_BYTES >> 20} MiB, the limit for a task. Send fewer.")
    return tuple(files)


async def publish(deployment: Deployment, task: Task) -> int:
    """Store the task, and return its sequence in the tasks stream."""
    if task.start:
        task = structs.replace(task, start=await _stored(deployment, task.start))
    data = encode(task := await with_files_stored(deployment, task))
    if task.text and len(data) > MAX_INLINE_BYTES:
        blob = await deployment.blobs.put(subjects.BODIES, task.text.encode())
        data = encode(structs.replace(task, text="", text_blob=blob))
    return await deployment.bus.publish(deployment.names.tasks, data, trace=traceparent.current())


async def with_files_stored(deployment: Deployment, task: Task) -> Task:
    if sum(len(file.data or b"") for file in task.files) <= _INLINE_FILES_BYTES:
        return task
    files = [
        structs.replace(file, data=None, blob=await deployment.blobs.put(subjects.BODIES, file.data))
        if file.data
        else file
        for file in task.files
    ]
    return structs.replace(task, files=tuple(files))


async def _stored(deployment: Deployment, start: Start) -> Start:
    packed = start.archive or b""
    if start.files and len(encode(start)) > _INLINE_FILES_BYTES:
        from headrace.snapshots.archives import of_texts

        packed = of_texts(start.files)
    if len(packed) <= _INLINE_FILES_BYTES:
        return start
    parts = (packed[at : at + PART_BYTES] for at in range(0, len(packed), PART_BYTES))
    return Start(blobs=tuple([await deployment.blobs.put(subjects.BODIES, part) for part in parts]))


def _read(path: Path) -> File:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot attach {path}: {error.strerror}.") from None
    media_type, packing = mimetypes.guess_type(f"file{''.join(path.suffixes).lower()}")
    return File(path.name, None if packing else media_type, data)
