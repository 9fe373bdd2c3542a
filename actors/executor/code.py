"""`run_python`: the model's code runs as a command, and its tool calls go to the supervisor.

The code is sent down a pipe. Then each line that comes back asks for a call, and gets one line as its answer.
All that comes back is the model's, so a line that does not fit closes the pipes.
"""

import asyncio
import shlex
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import cache
from importlib.resources import files
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from headrace.actors.executor.pipes import Pipes, open_pipes
from headrace.actors.nested import Nested
from headrace.messages.base import encode
from headrace.run.workers import MAX_NESTED_CALLS
from headrace.sandbox_agents import wire
from headrace.sandbox_agents.output import with_notes

MAX_REQUEST_BYTES = 1 << 20
MAX_DEPTH = 32
"""Of arguments. What is stored must be readable again, however deep the reader's own stack is."""
_MAX_REFUSALS = 8
_NOT_FOUND = 127

Answer = wire.Done | wire.Refused
NO_PIPES = wire.Done("The code was not run: run_python does not work in a virtual machine. Use bash.", True)


class _Request(msgspec.Struct, forbid_unknown_fields=True):
    tool: Annotated[str, Meta(max_length=128)]
    arguments: dict[str, Any]


async def run_code(code: str, tmp: str, nested: Nested, perform: Callable[[wire.Command], Awaitable[Answer]]) -> Answer:
    with ExitStack() as held:
        try:
            pipes = held.enter_context(open_pipes(tmp))
        except OSError as error:
            return wire.Done(f"The code was not run: the temporary folder cannot be used. {error.strerror}.", True)
        calls = _Calls(pipes, nested)
        words = ["exec", "python3", "-u", "-c", _runner(), *pipes.paths, str(MAX_REQUEST_BYTES)]
        command = asyncio.ensure_future(perform(wire.Command(shlex.join(words))))
        serving = asyncio.create_task(calls.serve(code))
        try:
            await asyncio.wait((command, serving), return_when=asyncio.FIRST_COMPLETED)
            if serving.done():
                serving.result()
                held.close()
            answer = await command
        finally:
            command.cancel()
            serving.cancel()
            await asyncio.gather(command, serving, return_exceptions=True)
    if isinstance(answer, wire.Refused):
        return answer
    if answer.exit_code == _NOT_FOUND and "python3: not found" in answer.text:
        return wire.Done("The code was not run: the sandbox's image has no python3. Use bash.", True)
    return msgspec.structs.replace(answer, text=with_notes(answer.text, calls.notes()))


class _Calls:
    def __init__(self, pipes: Pipes, nested: Nested) -> None:
        self._pipes = pipes
        self._nested = nested
        self._refusals: dict[str, None] = {}
        self._unfinished: str | None = None

    async def serve(self, code: str) -> None:
        """Returns when the code gets no more calls."""
        await self._pipes.send(encode(code))
        for _ in range(MAX_NESTED_CALLS + 1):  # The supervisor refuses the last.
            try:
                request = msgspec.json.decode(await self._pipes.receive(MAX_REQUEST_BYTES), type=_Request)
                _check_depth(request.arguments)
            except (ValueError, RecursionError) as error:
                cause = str(error)[:200]
                self._refusals[f"The code sent a tool call that is not valid ({cause}), and could make no more."] = None
                return
            self._unfinished = request.tool
            result = await self._nested.call(request.tool, request.arguments)
            self._unfinished = None
            if result.status == "not_run" and len(self._refusals) < _MAX_REFUSALS:
                self._refusals[f"The code's call of {request.tool} was not run. {result.text}"] = None
            await self._pipes.send(encode([result.status == "ok" and not result.exit_code, result.text]))

    def notes(self) -> list[str]:
        """What the model must read, whatever the code caught or printed."""
        unfinished = f"The code ended during a call of {self._unfinished}, which may still have taken effect."
        return [*self._refusals, *([unfinished] if self._unfinished else [])]


def _check_depth(arguments: dict[str, Any]) -> None:
    level: list[Any] = [arguments]
    for _ in range(MAX_DEPTH):
        inside = (item for each in level for item in (each.values() if isinstance(each, dict) else each))
        level = [item for item in inside if isinstance(item, dict | list)]
    if level:
        raise ValueError(f"its arguments are nested more than {MAX_DEPTH} deep")


@cache
def _runner() -> str:
    return files("headrace.sandbox_agents").joinpath("python_runner.py").read_text(encoding="utf-8")
