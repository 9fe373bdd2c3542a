"""Where a connection may go, and making it."""

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Callable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from headrace.messages.hosts import Hosts

_CONNECT_SECS = 10
_MAX_ADDRESSES = 4
_TRANSLATED = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")

Resolve = Callable[[str], Awaitable[list[str]]]
Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class RefusalError(Exception):
    def __init__(self, status: int, why: str) -> None:
        super().__init__(why)
        self.status = status


async def resolve(name: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
    return [str(address[0]) for *_, address in found]


def is_public(address: IPv4Address | IPv6Address) -> bool:
    """An IPv6 address that stands for an IPv4 one counts as that one."""
    if isinstance(address, IPv6Address):
        inner = IPv4Address(address.packed[-4:]) if address in _TRANSLATED else address.ipv4_mapped or address.sixtofour
        return is_public(inner) if inner else address in _GLOBAL_UNICAST and address.is_global
    return address.is_global and not address.is_multicast


async def connect(
    name: str, port: int, listed: tuple[str, ...], resolve: Resolve, tls: ssl.SSLContext | None
) -> Stream:
    """An unlisted name is not even looked up, since a lookup can carry data out."""
    if not Hosts.one(name, port).among(listed):
        raise RefusalError(
            403,
            f"The sandbox refused a connection to {name}:{port}. It may reach only {', '.join(listed)}. "
            "Use one of those, or tell the user which host you need: only they can list it under [sandbox].",
        )
    try:
        async with asyncio.timeout(_CONNECT_SECS):
            addresses = list(map(ip_address, dict.fromkeys(await resolve(name))))
    except (OSError, ValueError):
        addresses = []
    if not addresses:
        raise RefusalError(502, f"The sandbox's proxy found no address for {name}.")
    allowed = [str(each) for each in addresses if is_public(each) or Hosts.one(str(each), port).among(listed)]
    if not allowed:
        raise RefusalError(
            403,
            f"The sandbox refused a connection to {name}:{port}, because it leads to {addresses[0]}, which is not a "
            "public address. Tell the user: that address must itself be listed under [sandbox], with the port.",
        )
    cause = ""
    for address in allowed[:_MAX_ADDRESSES]:
        try:
            async with asyncio.timeout(_CONNECT_SECS):
                return await asyncio.open_connection(address, port, ssl=tls, server_hostname=name if tls else None)
        except ssl.SSLCertVerificationError as error:
            cause = f"its certificate is not valid ({error.verify_message}), so no credential was sent"
        except OSError as error:
            cause = error.strerror or "it did not answer"
    raise RefusalError(502, f"The sandbox's proxy could not connect to {name}:{port}: {cause}.")
