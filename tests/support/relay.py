"""A TCP relay before a real server, for the faults that a network adds."""

import asyncio
from contextlib import asynccontextmanager, suppress


class Relay:
    def __init__(self):
        self.url = None
        self.to_client = lambda data: data
        """Changes, or drops, what the server sends."""
        self.open = True
        self._writers = set()

    def cut(self):
        self.open = False
        for writer in self._writers:
            writer.transport.abort()


@asynccontextmanager
async def relay_to(port):
    relay = Relay()

    async def pipe(reader, writer, change):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(change(data))
        writer.close()

    async def join(client_reader, client_writer):
        if not relay.open:
            client_writer.close()
            return
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", port)
        relay._writers |= {client_writer, server_writer}
        await asyncio.gather(
            pipe(client_reader, server_writer, lambda data: data),
            pipe(server_reader, client_writer, lambda data: relay.to_client(data)),
        )

    server = await asyncio.start_server(join, "127.0.0.1", 0)
    relay.url = f"nats://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    try:
        yield relay
    finally:
        relay.cut()
        server.close()
