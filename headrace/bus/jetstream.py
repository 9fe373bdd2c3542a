"""The JetStream operations that Headrace is built on. Each is safe to repeat, and is repeated."""

import asyncio
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import Any, NamedTuple

import msgspec
from nats.aio.msg import Msg

from headrace.bus.grants import last_of
from headrace.bus.requests import RETRY_SECS, RefusedError, Requester, status
from headrace.errors import UnavailableError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_WRONG_LAST_SEQUENCE = (10071, 10164)
_NO_MESSAGE = 10037
_NOT_DELETED = (10043, 10057)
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


def _unix_secs(time: str) -> float:
    return (datetime.fromisoformat(time) - _EPOCH) // timedelta(milliseconds=1) / 1000


class Bus(Requester):
    replicas = 1
    """For the streams that it creates."""

    @property
    def pull_bytes(self) -> int:
        """The bound on one pull, since the server drops a client for which too many bytes are waiting."""
        return 2 * self.connection.max_payload

    def may_read(self, stream: str) -> bool:
        """All of it. Other keys can have `last` for some subjects."""
        return self.grants is None or self.may(f"$JS.API.STREAM.MSG.GET.{stream}")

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
