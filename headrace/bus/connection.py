"""Connecting to NATS: a first failure is explained at once, and later ones are outlasted."""

import logging
import os
import ssl
from collections.abc import Awaitable, Callable

import nats.errors
from nats.aio.client import Client as Connection

from headrace.bus import MIN_SERVER_VERSION, credentials
from headrace.bus.grants import USER_INFO
from headrace.errors import SetupError, UnavailableError

log = logging.getLogger("headrace")

MIN_PAYLOAD_BYTES = 1 << 20


async def connect(
    url: str, *, nkey_seed: str | None = None, on_lost: Callable[[Connection], Awaitable[None]] | None = None
) -> Connection:
    """`url` may list several servers, with commas. Without a seed, the environment says how to sign in.

    `on_lost` is awaited after each failed try to connect again.
    """
    connection = Connection()
    failures: list[Exception] = []
    servers = [server.strip() for server in url.split(",")]
    if "@" in url and not all("://" in server for server in servers[1:]):
        raise SetupError("The NATS URL cannot be read. In a password, write a comma as %2C.")

    options: credentials.Options = {"nkeys_seed_str": nkey_seed}
    if not nkey_seed:
        options = credentials.sign_in(in_url="@" in url) | credentials.encryption()

    async def on_error(error: Exception) -> None:
        said = str(error).lower()
        refused = "violation" in said and USER_INFO.lower() not in said and connection.options["allow_reconnect"]
        if refused and str(error) not in map(str, failures):
            log.warning("The NATS server refuses this key: %s. Was it replaced, or its rights changed?", error)
        failures[:] = [error]
        log.debug("NATS: %s: %s", type(error).__name__, error)
        if on_lost and connection.is_reconnecting:
            await on_lost(connection)

    async def on_disconnected() -> None:
        if connection.is_reconnecting:
            log.warning("Lost the NATS server. Work goes on when it is back.")

    try:
        await connection.connect(
            [server if "://" in server else f"nats://{server}" for server in servers],
            name="headrace",
            error_cb=on_error,
            disconnected_cb=on_disconnected,
            allow_reconnect=False,
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
            ping_interval=2,  # A server that has fallen silent is left for another at the third ping.
            **options,
        )
    except Exception as error:
        cause = failures[0] if failures and isinstance(error, nats.errors.NoServersError) else error
        where = ", ".join(map(without_secrets, servers))
        raise _explained(where, cause, bool(connection._server_info.get("tls_verify"))) from None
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


def _explained(where: str, cause: Exception, wants_certificate: bool) -> SetupError:
    if "authorization" in str(cause).lower():
        return SetupError(
            f"The NATS server at {where} refused the credentials. "
            "Set NATS_NKEY to a key's file, or NATS_CREDS, NATS_TOKEN, or NATS_USERNAME and NATS_PASSWORD. "
            "A new key counts once the server has reloaded its configuration."
        )
    if isinstance(cause, ssl.SSLCertVerificationError):
        return SetupError(
            f"The certificate of the NATS server at {where} is not trusted: {cause.verify_message}. "
            "Set NATS_CA to its authority's certificate, and use a host name that it lists."
        )
    if isinstance(cause, nats.errors.SecureConnWantedError):
        return SetupError(f"The NATS server at {where} offers no TLS, so nothing was sent. Give it a `tls` block.")
    if isinstance(cause, ssl.SSLError) or (wants_certificate and not isinstance(cause, ConnectionRefusedError)):
        return SetupError(
            f"The NATS server at {where} ended the TLS handshake. "
            "Set NATS_CERT and NATS_KEY to a client certificate that it accepts."
        )
    reason = os.strerror(cause.errno) if isinstance(cause, ConnectionError) and cause.errno else str(cause)
    return UnavailableError(
        f"No NATS server answers at {where}: {reason or 'timed out'}. "
        "Start it, correct --nats or NATS_URL, or leave both out to use the embedded server."
    )
