"""Connecting to NATS: a first failure is explained at once, and later ones are outlasted."""

import logging
import os
from collections.abc import Awaitable, Callable

import nats.errors
from nats.aio.client import Client as Connection

from headrace.bus import MIN_SERVER_VERSION
from headrace.errors import SetupError, UnavailableError

log = logging.getLogger("headrace")

MIN_PAYLOAD_BYTES = 1 << 20


async def connect(
    url: str, *, nkey_seed: str | None = None, on_lost: Callable[[Connection], Awaitable[None]] | None = None
) -> Connection:
    """`url` may list several servers, with commas. The seed defaults to `NATS_NKEY_SEED`.

    `on_lost` is awaited after each failed try to connect again.
    """
    connection = Connection()
    failures: list[Exception] = []
    servers = [server.strip() for server in url.split(",")]
    if "@" in url and not all("://" in server for server in servers[1:]):
        raise SetupError("The NATS URL cannot be read. In a password, write a comma as %2C.")

    async def on_error(error: Exception) -> None:
        failures[:] = [error]
        log.debug("NATS: %r", error)
        if on_lost and connection.is_reconnecting:
            await on_lost(connection)

    async def on_disconnected() -> None:
        if connection.is_reconnecting:
            log.warning("Lost the NATS server. Work goes on when it is back.")

    try:
        await connection.connect(
            [server if "://" in server else f"nats://{server}" for server in servers],
            name="headrace",
            nkeys_seed_str=nkey_seed or os.environ.get("NATS_NKEY_SEED") or None,
            error_cb=on_error,
            disconnected_cb=on_disconnected,
            allow_reconnect=False,
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
            ping_interval=5,
        )
    except Exception as error:
        cause = failures[0] if failures and isinstance(error, nats.errors.NoServersError) else error
        raise _explained(", ".join(map(without_secrets, servers)), cause) from None
    connection.options.update(allow_reconnect=True, max_reconnect_attempts=-1, reconnect_time_wait=0.2)
    return connection


def check_server(connection: Connection) -> None:
    version = connection.connected_server_version
    if (version.major, version.minor) < MIN_SERVER_VERSION:
        raise SetupError(
            f"The NATS server is version {version.major}.{version.minor}.{version.patch}, and Headrace needs "
            "2.10 or newer. Upgrade it, or leave out --nats and NATS_URL to use the embedded server."
        )
    if not connection._server_info.get("jetstream"):
        raise SetupError("The NATS server has no JetStream. Start it with -js, or add a `jetstream` block.")
    if connection.max_payload < MIN_PAYLOAD_BYTES:
        raise SetupError(
            f"The NATS server's max_payload is {connection.max_payload:,} bytes, and Headrace needs the default "
            f"of {MIN_PAYLOAD_BYTES:,} or more. Raise that setting."
        )


def without_secrets(url: str) -> str:
    scheme, _, rest = url.rpartition("://")
    return f"{scheme or 'nats'}://{rest.rpartition('@')[2]}"


def _explained(where: str, cause: Exception) -> SetupError:
    if "authorization" in str(cause).lower():
        return SetupError(
            f"The NATS server at {where} refused the credentials. "
            "Put a user and password or a token in the URL, or set NATS_NKEY_SEED."
        )
    if type(cause).__module__ == "nkeys":
        return SetupError("NATS_NKEY_SEED is not an NKey seed. Give the seed itself, which starts with 'SU'.")
    reason = os.strerror(cause.errno) if isinstance(cause, ConnectionError) and cause.errno else str(cause)
    return UnavailableError(
        f"No NATS server answers at {where}: {reason or 'timed out'}. "
        "Start it, correct --nats or NATS_URL, or leave both out to use the embedded server."
    )
