"""An MCP server in the sandbox: a command that lasts, whose standard input and output are named pipes."""

import asyncio
import shlex
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import structs

from headrace.actors.executor.link import Link, SandboxLostError
from headrace.actors.executor.pipes import open_pipes
from headrace.actors.mcp.endpoint import MAX_MESSAGE_BYTES, Endpoint, Secrets, ServerError
from headrace.config.secrets import has_reference
from headrace.messages.mcp import McpServer
from headrace.sandbox_agents import wire

_LIFE_SECS = 30 * 24 * 3600
_NOT_FOUND = (126, 127)

Start = Callable[[wire.Command], Awaitable[wire.Done | wire.Refused]]


def has_secrets(server: McpServer) -> bool:
    return any(map(has_reference, server.env.values()))


def in_sandbox(link: Link, run: str, spec: wire.Spec, name: str, server: McpServer) -> Endpoint:
    """A server with a secret gets a sandbox of its own.

    It sees no folder that the model can write in, even on PATH: a file there could make it run the model's code.
    """
    if apart := has_secrets(server):
        run, private = f"{run} {name}", f"{spec.private}/mcp/{name}"
        spec = structs.replace(
            spec,
            workspace=f"{private}/home",
            private=private,
            in_place=False,
            guarded=False,
            writable=(),
            lent=(),
            variables={},
            hidden=(*spec.hidden, spec.workspace, *spec.writable),
        )
    start = partial(link.perform, run, spec, timeout_secs=_LIFE_SECS, show=lambda _: None)

    def transport(secrets: Secrets) -> Any:
        if not spec.shares_pipes:
            raise ServerError("a virtual machine cannot run a server on standard input. Use HTTP, or another sandbox")
        for folder in (spec.home, spec.tmp, spec.shm) if apart else ():
            Path(folder).mkdir(parents=True, exist_ok=True)
        secrets.add(spec.secrets)
        return _streams(_script(server, secrets), spec.tmp, start)

    return Endpoint(name, server, transport, spec.limits.idle_secs, spec)


def _script(server: McpServer, secrets: Secrets) -> str:
    steps = [shlex.join(["export", f"{name}={secrets.expand(value)}"]) for name, value in server.env.items()]
    steps += [shlex.join(["cd", "--", server.cwd]) + " >&2"] if server.cwd else []
    return " && ".join([*steps, shlex.join(["exec", "--", server.command, *server.args])])


@asynccontextmanager
async def _streams(script: str, tmp: str, start: Start) -> AsyncIterator[Any]:
    import anyio
    from mcp import types
    from mcp.shared.message import SessionMessage

    to_client, received = anyio.create_memory_object_stream[SessionMessage]()
    sent, from_client = anyio.create_memory_object_stream[SessionMessage]()

    async def read() -> None:
        while True:
            line = await pipes.receive(MAX_MESSAGE_BYTES)
            try:
                message = types.jsonrpc_message_adapter.validate_json(line, by_name=False)
            except ValueError:  # Some servers print a banner.
                await asyncio.sleep(0)
                continue
            await to_client.send(SessionMessage(message))

    async def write() -> None:
        # The script comes down the pipe, since anyone can read a command line.
        await pipes.send(script.encode() + b"\0")
        async for each in from_client:
            await pipes.send(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode())

    with open_pipes(tmp) as pipes, to_client, received, sent, from_client:
        out, into = map(shlex.quote, pipes.paths)
        command = f"""exec <{into} >{out}; rm -f {into} {out}; read -r -d '' script; read -r; eval "$script" """
        async with anyio.create_task_group() as tasks:
            for task in (partial(_outlive, start, command), read, write):
                tasks.start_soon(task)
            yield received, sent
            tasks.cancel_scope.cancel()


async def _outlive(start: Start, command: str) -> None:
    try:
        answer = await start(wire.Command(command))
    except SandboxLostError:
        raise ServerError("the sandbox process died") from None
    if isinstance(answer, wire.Refused):
        raise ServerError(answer.error)
    fix = " Put it on PATH, or its folder in `readable_roots` under [sandbox]." * (answer.exit_code in _NOT_FOUND)
    raise ServerError(f"it ended. {answer.text.strip()}{fix}")
