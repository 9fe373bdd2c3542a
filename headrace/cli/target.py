"""Which deployment a command is for."""

import shlex
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from headrace.cli import output

if TYPE_CHECKING:
    from headrace.bus.embedded import EmbeddedServer
    from headrace.client import Client


@dataclass(slots=True)
class Target:
    agent: Path | None
    nats: str | None
    data: Path | None
    root: str
    json: bool

    @property
    def data_folder(self) -> Path:
        from headrace.bus.embedded.home import default_data

        return self.data.resolve() if self.data else default_data(self.agent)

    @property
    def is_shared(self) -> bool:
        """Whether the deployment was named, so that others may depend on what is published there."""
        return bool(self.nats or self.data)

    @property
    def agent_name(self) -> str | None:
        from headrace.agent import files
        from headrace.agent.folder import read_config

        folder = self.agent and files.checked_folder(self.agent)
        return files.agent_name(folder, read_config(folder)) if folder else None

    @property
    def flags(self) -> str:
        """The options that bring another command here. A URL is left out, since it can hold a password."""
        given = {"agent": self.agent, "data": self.data, "root": self.root != "headrace" and self.root}
        return "".join(f" --{name} {shlex.quote(str(value))}" for name, value in given.items() if value)

    def server(self, *, find: bool = True) -> "str | EmbeddedServer":
        """The URL, or the embedded server, which starts while the command goes on to import its code.

        With `find`, a command that names nothing goes to the one embedded server that is up.
        """
        from headrace.agent.files import checked_folder
        from headrace.bus.embedded import EmbeddedServer
        from headrace.bus.embedded.home import only_running

        if self.agent:
            checked_folder(self.agent)
        if self.nats:
            return self.nats
        if find and not (self.agent or self.data) and (running := only_running()) not in (None, self.data_folder):
            self.data = running
            if not self.json:
                output.note(f"Using the server that is up in {running}.")
        server = EmbeddedServer(self.data_folder)
        server.launch()
        return server

    def client(self) -> "AbstractAsyncContextManager[Client]":
        server = self.server()
        from headrace.client import Client

        return Client.at(server, self.root)
