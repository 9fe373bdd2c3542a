"""`answer`, `approve` and `deny`, and the same at a prompt."""

import asyncio
import getpass
import os
import sys
import termios
from collections.abc import Awaitable, Callable
from functools import partial

from headrace.cli import output
from headrace.cli.requests import described, how_to_answer, quoted
from headrace.cli.settling import Settler
from headrace.cli.target import Target
from headrace.cli.waiting import stall_note
from headrace.client import Client, control
from headrace.client.stalls import Lookout
from headrace.errors import UsageError
from headrace.messages.wire import Request
from headrace.run.state import Run

_LOOK_SECS = 0.5
_LINE_BYTES = 1 << 16
_VERDICTS = {"y": True, "yes": True, "n": False, "no": False}

ReadLine = Callable[[Callable[[], None], str], Awaitable[str | None]]
"""Calls what shows the request, shows a prompt, and gives what is typed from then on, or None at the end of input."""


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid-{os.getuid()}"


async def decide(
    target: Target, run_id: str, request_id: str | None, text: str | None, approved: bool | None, person: str | None
) -> None:
    person = person or user_name()
    async with target.client() as client:
        task_id, request = await control.decide(client.deployment, run_id, request_id, text, approved, person)
        run = await Settler(client.deployment).settle(run_id)
        stalls = await Lookout(client.deployment).stalls(run)
    if target.json:
        decision = {"request": request, "approved": approved, "text": text, "principal": person}
        output.json({"run_id": run_id, "task_id": task_id, **decision, "stalls": stalls})
        return
    verb = {True: "Approved", False: "Denied", None: "Answered"}[approved]
    output.line(
        "\n".join([described(request), f"{verb} by {person}{':' if text else '.'}", *(quoted(text) if text else ())])
    )
    if others := control.open_requests(run):
        output.note(f"The run also waits for:\n{how_to_answer(run_id, others, target.flags)}")
    for stall in stalls:
        output.note(stall_note(stall, target))


def can_ask(target: Target) -> bool:
    return not target.json and sys.stdin.isatty() and sys.stderr.isatty()


async def ask(client: Client, run_id: str, request: Request, person: str, read: ReadLine | None = None) -> bool:
    """Put a request to the person at the terminal. False if it is still open, since they will not or may not answer."""
    reading = asyncio.ensure_future(_read_answer(request, read or _line))
    closing = asyncio.ensure_future(_closed(client, run_id, request))
    try:
        await asyncio.wait([reading, closing], return_when=asyncio.FIRST_COMPLETED)
    finally:
        reading.cancel()
        closing.cancel()
        await asyncio.wait([reading, closing])
    if reading.cancelled():
        closing.result()
        output.note("\nThat request was decided elsewhere, or has expired.")
        return True
    if (given := reading.result()) is None:
        return False
    try:
        await control.decide(client.deployment, run_id, request.request_id, *given, person)
    except UsageError as error:
        output.error(str(error))
        return request not in (await client.show(run_id)).requests
    return True


async def _read_answer(request: Request, read: ReadLine) -> tuple[str | None, bool | None] | None:
    """An approval comes a screenful at a time, and can be given only when all of it has been on the screen."""
    rows, size = described(request).split("\n"), output.size()
    page = max(size.lines - 2, 1) if size and request.kind == "approval" else len(rows)
    question = "Answer: " if request.kind == "question" else "Approve? (y, or n and a reason) "
    while True:
        show = partial(output.write, "".join(f"{row}\n" for row in rows[:page]), sys.stderr, "yellow")
        rows = rows[page:]
        more = f"{len(rows):,} more line{'s' * (len(rows) > 1)}. (Enter shows them, n denies) "
        if (line := await read(show, more if rows else question)) is None:
            return None
        word, _, reason = line.strip().partition(" ")
        if request.kind == "question" and word:
            return line.strip(), None
        approved = _VERDICTS.get(word.lower().rstrip(",.:"))
        # "yes, but only half" does not approve these arguments.
        if approved is False or (approved and not reason and not rows):
            return reason.strip() or None, approved


async def _line(show: Callable[[], None], prompt: str) -> str | None:
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    show()
    output.write(prompt, sys.stderr)
    if not (line := await _typed()):
        output.write("\n", sys.stderr)
    return line.decode(errors="replace") or None


async def _typed() -> bytes:
    """The actors share this loop, so it must not block."""
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    blocking = os.get_blocking(0)
    loop.add_reader(0, ready.set)
    os.set_blocking(0, blocking)  # The loop changes this, for the terminal's output and its shell too.
    try:
        await ready.wait()
    finally:
        loop.remove_reader(0)
    try:
        return os.read(0, _LINE_BYTES)
    except OSError:
        return b""


async def _closed(client: Client, run_id: str, request: Request) -> None:
    lookout, run = Lookout(client.deployment), Run(run_id)
    while request in control.open_requests(await lookout.catch_up(run)):
        await asyncio.sleep(_LOOK_SECS)
