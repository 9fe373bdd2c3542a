"""A program that boots one microsandbox machine, and joins its own input and output to the guest's first process.

The machine ends when that input does. It is not detached, so it also ends if this program is killed.
"""

import asyncio
import os
import socket
import sys
from contextlib import suppress
from secrets import token_hex

import microsandbox as sdk
import msgspec

from headrace.sandbox_agents.wire import CHUNK_BYTES, Machine, Proxy


def main(description: str) -> None:
    try:
        asyncio.run(_run(msgspec.json.decode(description, type=Machine)))
    except sdk.MicrosandboxError as error:
        sys.exit(f"microsandbox could not run a virtual machine: {error}")


async def _run(machine: Machine) -> None:
    reader, writer = await asyncio.open_unix_connection(sock=socket.socket(fileno=0))
    sdk.set_default_backend(sdk.BackendKind.LOCAL)
    booting, first = asyncio.ensure_future(_boot(machine)), asyncio.ensure_future(reader.read(CHUNK_BYTES))
    # Nothing is sent before the guest has spoken, so what ends this wait early is the end of the input.
    await asyncio.wait((booting, first), return_when=asyncio.FIRST_COMPLETED)
    if not booting.done():
        return
    sandbox = booting.result()
    try:
        process = await sandbox.exec_stream(machine.command[0], list(machine.command[1:]), stdin=sdk.Stdin.pipe())
        sink = process.take_stdin()
        assert sink

        async def inwards() -> None:
            data = await first
            while data:
                await sink.write(data)
                data = await reader.read(CHUNK_BYTES)

        async def outwards() -> None:
            async for event in process:
                if event.event_type == sdk.ExecEventType.STDOUT:
                    writer.write(event.data or b"")
                    await writer.drain()
                elif event.data:
                    os.write(2, event.data)

        await asyncio.wait(map(asyncio.ensure_future, (inwards(), outwards())), return_when=asyncio.FIRST_COMPLETED)
    finally:
        with suppress(sdk.MicrosandboxError):
            await sandbox.kill()


async def _boot(machine: Machine) -> sdk.Sandbox:
    # Modes and links must be real on the host, where snapshots and evidence read them.
    volumes = {
        mount.target: sdk.Volume.bind(
            mount.source,
            readonly=not mount.writable,
            stat_virtualization=sdk.StatVirtualization.OFF,
        )
        for mount in machine.mounts
    }
    routes = []
    if machine.proxy:  # By way of the open folder, since the path of a Unix socket must be short.
        folder = f"/proc/{os.getpid()}/fd/{os.open(machine.proxy.folder, os.O_PATH)}"
        routes.append(sdk.VsockRoute.stream(f"{folder}/{Proxy.SOCKET}", Proxy.PORT))
    return await sdk.Sandbox.create(
        f"headrace-{token_hex(6)}",
        image=machine.image,
        memory=machine.memory_mib,
        cpus=min(os.cpu_count() or 1, 4),
        user=f"{os.geteuid()}:{os.getegid()}",
        volumes=volumes,
        vsock=routes,
        network=sdk.Network.none() if machine.deny_network else sdk.Network.allow_all(),
        ephemeral=True,
    )
