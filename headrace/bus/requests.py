"""Asking the server: each request within the key's rights, and again for as long as the server is away."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable
from itertools import count
from typing import TypeVar

import msgspec
from nats.aio.client import Client as Connection
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from headrace.bus import EMBEDDED_NAME
from headrace.bus.grants import USER_INFO, ForbiddenError, Grants, answered_by, forbidden
from headrace.errors import HeadraceError, SetupError, UnavailableError

log = logging.getLogger("headrace")

T = TypeVar("T")

REQUEST_TIMEOUT_SECS = 2.0
RETRY_SECS = 0.1

_WARN_SECS = 3
_CLUSTER_PATIENCE = 3
"""So many times as long, since an election takes 4 to 9 s and can need a second round."""
_FULL = "The server's disk or storage quota may be full: its log says so. Runs go on when it has room."
_SILENT = "The server answers no ping either: the network to it may be down. Runs go on when it is back."
_NO_LEADER = "The cluster may be electing a leader, which takes more than half of its servers."
_PASSING = (10002, 10009, 10028, 10047, 10118, 10119, 10158)
"""Beside every 503: a quota that is used up, a leader that has changed or is away, or the same write in flight."""


def status(message: Msg) -> str | None:
    """The code of a message that comes from the server itself."""
    return message.headers.get("Status") if message.headers and not message.reply else None


class RefusedError(SetupError):
    """JetStream answered with an error."""

    def __init__(self, code: int, description: str) -> None:
        super().__init__(f"The NATS server refused a request: {description} (error {code}).")
        self.code = code
        self.description = description


class _ApiError(msgspec.Struct):
    code: int
    description: str = ""
    err_code: int = 0


class _ApiMessage(msgspec.Struct):
    subject: str
    seq: int
    time: str
    data: bytes = b""


class _Reply(msgspec.Struct):
    error: _ApiError | None = None
    seq: int = 0
    message: _ApiMessage | None = None


_decode_reply = msgspec.json.Decoder(_Reply).decode


class Requester:
    """Requests on a connection that someone else owns.

    While the server is away, an operation waits `patience_secs` for it, or for ever if that is None.
    """

    def __init__(self, connection: Connection, patience_secs: float | None) -> None:
        self.connection = connection
        self.patience_secs = patience_secs
        self.grants: Grants | None = None
        """None if the connection has every right, as far as the server says."""
        self._inbox = connection.new_inbox()
        self._tokens = count()
        self._warned_at = -math.inf
        self._waiting: dict[str, asyncio.Future[Msg | None]] = {}
        self._replies: Subscription | None = None

    async def open(self) -> None:
        self._replies = await self.connection.subscribe(f"{self._inbox}.*", cb=self._on_reply)
        server = self.connection._server_info
        if server.get("auth_required") and server.get("server_name") != EMBEDDED_NAME:
            self.grants = await self._persist(self._learn_grants)

    async def close(self) -> None:
        if self._replies:
            await self.unsubscribe(self._replies)

    @property
    def reconnects(self) -> int:
        return int(self.connection.stats["reconnects"])

    @property
    def clustered(self) -> bool:
        return "cluster" in self.connection._server_info

    def may(self, subject: str) -> bool:
        """Whether the key may publish there."""
        return self.grants is None or self.grants.may_publish(subject)

    def may_hear(self, subject: str) -> bool:
        return self.grants is None or self.grants.may_subscribe(subject)

    def require(self, subject: str) -> None:
        if not self.may(subject):
            raise forbidden(self.grants, subject)

    async def send(self, subject: str, data: bytes = b"", reply: str = "") -> None:
        """Publish on core NATS, at most once. Nothing is kept for a server that is away."""
        if self.connection.is_connected:
            await self.connection.publish(subject, data, reply)

    async def unsubscribe(self, subscription: Subscription) -> None:
        if not (self.connection.is_closed or self.connection.is_draining):
            await subscription.unsubscribe()

    @property
    def _advice(self) -> str:
        if self.connection._pings_outstanding:  # A server that is full, or has no leader, still answers those.
            return _SILENT
        return f"{_NO_LEADER} {_FULL}" if self.clustered else _FULL

    async def _persist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Repeat `attempt` while the server is away."""
        clock = asyncio.get_running_loop().time
        since = clock()
        while True:
            if self.connection.is_closed:
                raise UnavailableError("The connection to the NATS server is closed.")
            cause = "it is not connected"
            if self.connection.is_connected:
                try:
                    return await attempt()
                except (TimeoutError, UnavailableError) as error:
                    cause = str(error) or "it did not answer"
                    if min(clock() - since, (clock() - self._warned_at) / 10) >= _WARN_SECS:
                        self._warned_at = clock()
                        log.warning("JetStream takes no work: %s. %s", cause, self._advice)
            patience_secs = self.patience_secs and self.patience_secs * (_CLUSTER_PATIENCE if self.clustered else 1)
            if patience_secs is not None and clock() - since >= patience_secs:
                raise UnavailableError(
                    f"The NATS server was unavailable for {patience_secs:g} s: {cause}. "
                    + (self._advice if self.connection.is_connected else "Check that it is running.")
                )
            await asyncio.sleep(RETRY_SECS)

    async def _learn_grants(self) -> Grants | None:
        asking = asyncio.ensure_future(self._exchange(USER_INFO, b"", None))
        try:
            for _ in range(2):  # A refusal comes before the answer to a ping, but the first overtakes the request.
                await self.connection.flush()
            if self._was_refused(f"{self._inbox}.*"):
                raise ForbiddenError(
                    "The NATS server lets this key get replies only under its own inbox prefix. Connect with "
                    "`Client.connect`, or give your connection `headrace.bus.credentials.inbox_prefix(PUBLIC_KEY)`."
                )
            if self._was_refused(USER_INFO):
                return None
            answer = await asking
            if status(answer):
                return None
            if answered_by(answer.data) != self.connection._server_info["server_id"]:
                # In a cluster of version 2.10 any server may answer, and only this one knows the permissions.
                raise UnavailableError("another server answered for it")
            return Grants.of(answer.data)
        finally:
            asking.cancel()

    def _was_refused(self, subject: str) -> bool:
        said = str(self.connection.last_error).lower()
        return "permissions violation" in said and f'"{subject.lower()}"' in said

    def _ask(self, subject: str, data: bytes, headers: dict[str, str] | None = None) -> Awaitable[tuple[_Reply, bytes]]:
        # nats-py leaves headers out of its own check, and the server closes the connection over them.
        if len(data) + 256 > self.connection.max_payload:
            raise HeadraceError(
                f"A message of {len(data):,} bytes does not fit the NATS server's max_payload of "
                f"{self.connection.max_payload:,}. Raise that setting."
            )
        if self.grants:
            self.require(subject)
        return self._persist(lambda: self._request(subject, data, headers))

    async def _request(self, subject: str, data: bytes, headers: dict[str, str] | None) -> tuple[_Reply, bytes]:
        message = await self._exchange(subject, data, headers)
        if status(message):
            raise UnavailableError(f"nothing answers on {subject}")
        reply = _decode_reply(message.data)
        if reply.error is None:
            return reply, message.data
        if reply.error.code == 503 or reply.error.err_code in _PASSING:
            raise UnavailableError(reply.error.description)
        raise RefusedError(reply.error.err_code, reply.error.description)

    async def _exchange(self, subject: str, data: bytes, headers: dict[str, str] | None) -> Msg:
        # Not `connection.request`: its `wait_for` can swallow a cancellation on Python 3.11.
        loop = asyncio.get_running_loop()
        inbox = f"{self._inbox}.{next(self._tokens)}"
        future: asyncio.Future[Msg | None] = loop.create_future()
        self._waiting[inbox] = future
        timer = loop.call_later(REQUEST_TIMEOUT_SECS, self._answer, inbox, None)
        try:
            await self.connection.publish(subject, data, inbox, headers)
            message = await future
        finally:
            timer.cancel()
            del self._waiting[inbox]
        if message is None:
            raise forbidden(self.grants, subject) if self._was_refused(subject) else TimeoutError()
        return message

    async def _on_reply(self, message: Msg) -> None:
        self._answer(message.subject, message)

    def _answer(self, inbox: str, message: Msg | None) -> None:
        future = self._waiting.get(inbox)
        if future and not future.done():
            future.set_result(message)
