"""One call's way into the author's code, and that code's way back to its run."""

import asyncio
import inspect
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from headrace.actors.calls import Job
from headrace.actors.runs import Runs
from headrace.agent.loaded import LoadedAgent
from headrace.agent.memory import Memory
from headrace.agent.scope import CommandResult, Scope
from headrace.errors import NewerFormatError, UnavailableError, UsageError
from headrace.messages.entries import Submitted
from headrace.messages.history import Note, Step
from headrace.run.state import Item, Run, Turn
from headrace.store.memories import StoredMemory

log = logging.getLogger("headrace")

MAX_ERROR_CHARS = 20_000
_THREADS = 4096
"""Made as needed, and more than the windows admit: a call is claimed, so it must not wait for a thread."""


class CallOverError(Exception):
    """The call already has its outcome."""


class AuthorError(Exception):
    """The author's code raised, or returned what it must not. The message says which."""


class Threads(ThreadPoolExecutor):
    def __init__(self) -> None:
        super().__init__(_THREADS, "headrace-host")

    def close(self) -> None:
        self.shutdown(wait=False, cancel_futures=True)


@dataclass(frozen=True, slots=True)
class Host:
    agent: LoadedAgent
    runs: Runs
    threads: Threads
    memory: Memory


class Visit:
    def __init__(self, host: Host, job: Job) -> None:
        self.host = host
        self._job = job
        self._loop = asyncio.get_running_loop()
        self._commands: set[asyncio.Task[Any]] = set()
        self._over = False

    def close(self) -> None:
        self._over = True
        for command in self._commands:
            command.cancel()

    async def state(self) -> tuple[Run, Turn]:
        """This reads the journal, unless the process has the run in mind."""
        if found := await self.host.runs.at_call(self._job.run, self._job.order.call):
            return found
        raise CallOverError

    async def scope(self) -> Scope:
        run, turn = await self.state()
        task = turn.task
        context = task.options.runtime_context if task.options else None
        # Copies, since the other actors of this process share the run's state.
        return Scope(
            run_id=run.id,
            task_id=task.task_id,
            call_id=self._job.order.call,
            text=task.text,
            principal=task.principal,
            address=task.address,
            metadata=deepcopy(task.metadata),
            runtime_context=self.host.agent.runtime_context if context is None else deepcopy(context),
            steps=turn.earlier_steps + turn.spent.steps,
            continuations=turn.continuations,
            history=tuple(map(_own_copy, run.history)),
            _exec=self._exec,
        )

    async def call(self, function: Callable[..., Any], /, *positional: Any, **named: Any) -> Any:
        """Raises `AuthorError`."""
        who = f"Call {self._job.order.call} of run {self._job.run}"
        return await call_author(self.host.threads, who, function, *positional, **named)

    async def with_memory(self, function: Callable[..., Any], *arguments: object) -> str:
        """`remember` or `recall`. If Headrace's own store is out of reach, the order is taken again."""
        store, mode = self.host.memory, self.host.agent.revision.config.memory
        run, turn = await self.state()
        try:
            return str(await self.call(function, store, run, turn, *arguments, mode))
        except AuthorError as error:
            if isinstance(store, StoredMemory) and isinstance(error.__cause__, UnavailableError | NewerFormatError):
                raise error.__cause__ from None
            raise

    def _exec(self, command: str, timeout_secs: float | None) -> Any:
        arguments = {"command": command} | ({} if timeout_secs is None else {"timeout_secs": timeout_secs})
        result = asyncio.run_coroutine_threadsafe(self._bash(arguments), self._loop)
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return result.result()
        return asyncio.wrap_future(result)

    async def _bash(self, arguments: dict[str, Any]) -> CommandResult:
        if self._over:
            raise UsageError("This scope's call has ended, so it can run no more commands.")
        task = asyncio.current_task()
        assert task
        self._commands.add(task)
        try:
            result = await self._job.nested.call("bash", arguments)
        finally:
            self._commands.discard(task)
        return CommandResult(result.text, result.exit_code)


async def call_author(
    threads: Threads, who: str, function: Callable[..., Any], /, *positional: Any, **named: Any
) -> Any:
    """An `async` function runs on the loop, and any other on a thread. Raises `AuthorError`."""
    bound = partial(function, *positional, **named)
    try:
        if inspect.iscoroutinefunction(function):
            return await bound()
        value = await asyncio.get_running_loop().run_in_executor(threads, copy_context().run, _in_thread, bound)
        return await value if inspect.isawaitable(value) else value
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            raise
        log.info("%s raised", who, exc_info=True)
        raise AuthorError(described(error)) from error


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:MAX_ERROR_CHARS].encode(errors="replace").decode()


def as_text(value: object) -> str:
    """Text as it is, and anything else as JSON. Raises `AuthorError`."""
    try:
        data = value.encode(errors="replace") if isinstance(value, str) else msgspec.json.encode(value, enc_hook=_plain)
    except Exception as error:
        raise AuthorError(described(error)) from None
    return data.decode()


def _plain(value: Any) -> object:
    return value.model_dump(mode="json", by_alias=True) if hasattr(value, "model_dump") else str(value)


def _in_thread(function: Callable[[], object]) -> object:
    try:
        return function()
    except StopIteration as error:  # A future cannot carry this one, and would never end.
        raise RuntimeError("the function raised StopIteration") from error


def _own_copy(item: Item) -> Item:
    """Only the JSON in an item can be changed, and most items have none."""
    match item:
        case Step(reply=reply):
            has_json = reply.output is not None or reply.provider_data or any(c.provider_data for c in reply.tool_calls)
            return replace(item, reply=deepcopy(reply)) if has_json else item
        case Submitted():
            return replace(item, metadata=deepcopy(item.metadata), context=deepcopy(item.context))
        case Note():
            return item
