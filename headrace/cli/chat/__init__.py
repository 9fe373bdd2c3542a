"""`chat`: a conversation in the terminal, on actors of its own or on those of a deployment."""

from contextlib import aclosing

from headrace.bus.embedded import EmbeddedServer
from headrace.cli import INTERRUPTED, output
from headrace.cli.chat.commands import converse
from headrace.cli.chat.lines import open_line
from headrace.cli.chat.session import Session
from headrace.cli.chat.terminal import open_terminal
from headrace.cli.run import Request
from headrace.cli.signals import Signals
from headrace.cli.target import Target
from headrace.client import Client


async def chat(target: Target, server: str | EmbeddedServer, request: Request, connect: bool, to: str | None) -> int:
    async with Client.at(server, target.root) as client:
        line = await open_line(target, client, request, connect, to)
        async with aclosing(line):
            await line.start()
            with open_terminal(target) as terminal:
                status = await Signals(patient=False).race(line, converse(Session(line, terminal)), request.drain_secs)
        if line.is_open and not target.json:
            output.note(f"Continue with: headrace chat --resume {line.run}{target.flags}")
    return INTERRUPTED if status is None else status
