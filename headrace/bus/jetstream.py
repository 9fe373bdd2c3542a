"""The JetStream operations that Headrace is built on. Each is safe to repeat, and is repeated."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import Any, NamedTuple, TypeVar

import msgspec
from nats.aio.client import Client as Connection
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from headrace.bus import EMBEDDED_NAME
from headrace.bus.grants import USER_INFO, ForbiddenError, Grants, answered_by, forbidden, last_of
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

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_WRONG_LAST_SEQUENCE = (10071, 10164)
_NO_MESSAGE = 10037
_NOT_DELETED = (10043, 10057)
_PASSING = (10002, 10009, 10028, 10047, 10118, 10119, 10158)
"""Beside every 503: a quota that is used up, a leader that has changed or is away, or the same write in flight."""
STREAM_NOT_FOUND = 10059
_NO_SEQUENCE = str(1 << 62)
_LAGGING_TRIES = 5


class Stored(NamedTuple):
    subject: str
    seq: int
    at: float
    """In Unix seconds, cut to the millisecond, so that every way of reading gives the same value."""
    data: bytes


class Delivered(NamedTuple):
    stored: Stored
    deliveries: int
    consumer_seq: int
    pending: int


def delivered(message: Msg) -> Delivered:
    """A consumer's message, with what its ack subject says of it."""
    tokens = message.reply.split(".")
    deliveries, seq, consumer_seq, at_ns, pending = map(int, tokens[4:9] if len(tokens) == 9 else tokens[6:11])
    return Delivered(
        Stored(message.subject, seq, at_ns // 10**6 / 1000, message.data), deliveries, consumer_seq, pending
    )


def status(message: Msg) -> str | None:
    """The code of a message that comes from the server itself."""
    return message.headers.get("Status") if message.headers and not message.reply else None


def _unix_secs(time: str) -> float:
    return (datetime.fromisoformat(time) - _EPOCH) // timedelta(milliseconds=1) / 1000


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


class Bus:
    """JetStream on a connection that someone else owns.

    While the server is away, an operation waits `patience_secs` for it, or for ever if that is None.
    """

    def __init__(self, connection: Connection, patience_secs: float | None) -> None:
        self.connection = connection
        self.patience_secs = patience_secs
        self.replicas = 1
        """For the streams that it creates."""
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

    @property
    def pull_bytes(self) -> int:
        """The bound on one pull, since the server drops a client for which too many bytes are waiting."""
        return 2 * self.connection.max_payload

    def may(self, subject: str) -> bool:
        """Whether the key may publish there."""
        return self.grants is None or self.grants.may_publish(subject)

    def may_hear(self, subject: str) -> bool:
        return self.grants is None or self.grants.may_subscribe(subject)

    def may_read(self, stream: str) -> bool:
        """All of it. Other keys can have `last` for some subjects."""
        return self.grants is None or self.may(f"$JS.API.STREAM.MSG.GET.{stream}")

    def require(self, subject: str) -> None:
        if not self.may(subject):
            raise forbidden(self.grants, subject)

    async def append(self, subject: str, data: bytes, after: int) -> int | None:
        """Store `data` if the subject's last sequence is `after`. None means: read, and decide again.

        The entry in the way can be this very one, if the first answer was lost.
        """
        try:
            headers = {"Nats-Expected-Last-Subject-Sequence": str(after)}
            return (await self._ask(subject, data, headers))[0].seq
        except RefusedError as error:
            if error.code not in _WRONG_LAST_SEQUENCE:
                raise
            return None

    async def publish(
        self, subject: str, data: bytes, message_id: str | None = None, *, trace: str | None = None
    ) -> int:
        """Store `data`, at least once."""
        headers = {name: value for name, value in (("Nats-Msg-Id", message_id), ("traceparent", trace)) if value}
        return (await self._ask(subject, data, headers or None))[0].seq

    async def last(self, stream: str, subject: str) -> Stored | None:
        if self.may_read(stream):
            return await self._get(stream, {"last_by_subj": subject})
        if self.may(request := f"$JS.API.DIRECT.GET.{stream}"):
            return await self._get_direct(request, subject, {"last_by_subj": subject})
        if self.grants and self.may(alias := last_of(self.grants.root, stream, subject)):
            return await self._get_direct(alias, subject, None)
        return await self._get_direct(f"{request}.{subject}", subject, None)

    async def next(self, stream: str, subject: str, after: int) -> Stored | None:
        query = {"next_by_subj": subject, "seq": after + 1}
        if self.may_read(stream):
            return await self._get(stream, query)
        return await self._get_direct(f"$JS.API.DIRECT.GET.{stream}", subject, query)

    async def last_seq(self, subject: str) -> int:
        """From the stream's leader, with only the right to write there: a refused append tells it."""
        while True:
            try:
                await self._ask(subject, b"", {"Nats-Expected-Last-Subject-Sequence": _NO_SEQUENCE})
            except RefusedError as error:
                if error.code not in _WRONG_LAST_SEQUENCE:
                    raise
                if (seq := error.description.rpartition(" ")[2]).isdigit():
                    return int(seq)
            await asyncio.sleep(RETRY_SECS)  # A write to the subject is under way.

    async def api(self, operation: str, request: object = None) -> dict[str, Any]:
        data = b"" if request is None else msgspec.json.encode(request)
        return msgspec.json.decode((await self._ask(f"$JS.API.{operation}", data))[1], type=dict[str, Any])

    async def stream_info(self, stream: str, subjects: str | None = None) -> dict[str, Any] | None:
        """With the subjects in it that match, if asked. None if there is no such stream."""
        try:
            return await self.api(f"STREAM.INFO.{stream}", subjects and {"subjects_filter": subjects})
        except RefusedError as error:
            if error.code != STREAM_NOT_FOUND:
                raise
            return None

    async def stream_names(self, subject: str) -> list[str]:
        """Those that take some of these subjects."""
        found: list[str] = []
        while True:
            page = await self.api("STREAM.NAMES", {"subject": subject, "offset": len(found)})
            found += page["streams"] or ()
            if not page["streams"] or len(found) >= page["total"]:
                return found

    async def subject_counts(self, stream: str, subjects: str) -> dict[str, int]:
        """How many messages each subject has. The server gives them in pages, so one that changes may be missed."""
        counts: dict[str, int] = {}
        offset = 0
        while True:
            page = await self.api(f"STREAM.INFO.{stream}", {"subjects_filter": subjects, "offset": offset})
            counts |= (found := page["state"].get("subjects") or {})
            offset += len(found)
            if not found or offset >= page.get("total", 0):
                return counts

    async def purge(self, stream: str, subject: str, through: int) -> None:
        """Remove the subject's messages up to this sequence. What is stored meanwhile stays."""
        if through > 0:  # To the server, a bound of 1 is no bound.
            await self.api(f"STREAM.PURGE.{stream}", {"filter": subject, "seq": through + 1})

    async def delete(self, stream: str, seq: int) -> None:
        """Remove one message, if it is there."""
        try:
            await self.api(f"STREAM.MSG.DELETE.{stream}", {"seq": seq, "no_erase": True})
        except RefusedError as error:
            if error.code not in _NOT_DELETED or ((left := await self.next(stream, ">", seq - 1)) and left.seq == seq):
                raise

    async def create_stream(self, config: Mapping[str, object]) -> dict[str, Any]:
        """A key that may not create streams finds the one that was provisioned."""
        operation = f"STREAM.CREATE.{config['name']}"
        if not self.may(f"$JS.API.{operation}") and (found := await self.stream_info(str(config["name"]))):
            return found
        return await self.api(operation, {"num_replicas": self.replicas, **config})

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

    async def _get(self, stream: str, query: Mapping[str, object]) -> Stored | None:
        # Not a direct get: a follower may answer that, and miss what was just written.
        try:
            reply, _ = await self._ask(f"$JS.API.STREAM.MSG.GET.{stream}", msgspec.json.encode(query))
        except RefusedError as error:
            if error.code != _NO_MESSAGE:
                raise
            return None
        message = reply.message
        assert message
        return Stored(message.subject, message.seq, _unix_secs(message.time), message.data)

    async def _get_direct(self, request: str, subject: str, query: Mapping[str, Any] | None) -> Stored | None:
        """The only read that permissions can limit to a subject. In a cluster, a follower that lags may answer it.

        A key that may write on the subject learns from the leader what it must find. Others may see an older state.
        """
        data = msgspec.json.encode(query) if query else b""
        self.require(request)
        checked = self.clustered and self.may(subject) and not {"*", ">"} & set(subject.split("."))
        start = query.get("seq", 0) if query else 0
        for tries in count(1):
            newest = await self.last_seq(subject) if checked else 0
            stored = await self._persist(lambda: self._request_direct(request, data))
            if checked:
                is_current = bool(stored or newest < start) if start else (stored.seq if stored else 0) >= newest
            else:
                is_current = bool(stored or not (self.clustered and query) or tries == _LAGGING_TRIES)
            if is_current:
                break
            await asyncio.sleep(RETRY_SECS)
        return stored

    async def _request_direct(self, request: str, data: bytes) -> Stored | None:
        message = await self._exchange(request, data, None)
        if (code := status(message)) == "404":
            return None
        if code:
            raise UnavailableError(f"nothing answers on {request}")
        found = message.headers or {}
        at = _unix_secs(found["Nats-Time-Stamp"])
        return Stored(found["Nats-Subject"], int(found["Nats-Sequence"]), at, message.data)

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
