"""The routes that look across runs, through the recorder. A caller's text reaches SQL only as a bound parameter."""

import asyncio
import time
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, structs

from headrace.bridges.http.problems import ApiError
from headrace.bridges.http.routes import Caller, Routes
from headrace.messages.wire import ForeignId, Request, State

MAX_BUCKETS = 2000

Cursor = Annotated[str, Meta(pattern=r"\A[0-9]{1,18}-[0-9a-f]{1,40}\Z", description="The `next` of the page before.")]
Moment = Annotated[float, Meta(ge=0, le=1e11, description="In Unix seconds.")]

_PARALLEL_READS = 8
_BUCKET_SECS = {"minute": 60, "hour": 3600, "day": 86400}
_RUN_FILTERS = {
    "agent": "agent = lower($agent)",
    "state": "state = $state",
    "channel": "lower($channel) IN (lower(bridge), lower(channel), lower(bridge || ':' || channel))",
    "address": "address = $address",
    "principal": "principal = $principal",
    "parent": "parent_run_id = $parent",
    "text": """(starts_with(run_id, lower($text)) OR run_id IN (
        SELECT run_id FROM turns WHERE contains(lower(text), lower($text)) OR contains(lower(response), lower($text))
    ))""",
}
_OPEN_REQUESTS = """
WITH RECURSIVE asked AS (
    SELECT request_id, run_id AS asked_by, epoch_us(opened_at) AS us, run_id, parent_run_id
    FROM requests JOIN runs USING (run_id) WHERE outcome = 'open' AND state != 'unreadable'
    UNION ALL
    SELECT request_id, asked_by, us, runs.run_id, runs.parent_run_id
    FROM asked JOIN runs ON runs.run_id = asked.parent_run_id
), tops AS (
    SELECT request_id, asked_by, us, run_id, agent, title, count(*) OVER () AS total
    FROM asked JOIN runs USING (run_id)
    WHERE asked.parent_run_id IS NULL AND state != 'unreadable' AND ($agent::TEXT IS NULL OR agent = lower($agent))
)
FROM tops WHERE us > $us OR (us = $us AND request_id > $id) ORDER BY us, request_id LIMIT $limit
"""
_USAGE = """
WITH calls AS (
    SELECT floor(epoch(ended_at) / $secs) * $secs AS "at", agent, count(*) AS model_calls,
        sum(input_tokens)::BIGINT AS input_tokens, sum(output_tokens)::BIGINT AS output_tokens,
        sum(cached_tokens)::BIGINT AS cached_tokens, sum(cost_usd) AS cost_usd,
        count(*) FILTER (cost_usd IS NULL) AS unpriced_calls,
        median(secs) AS model_p50_secs, quantile_cont(secs, 0.95) AS model_p95_secs
    FROM steps WHERE epoch(ended_at) >= $since AND epoch(ended_at) < $until GROUP BY 1, 2
), ended AS (
    SELECT floor(epoch(ended_at) / $secs) * $secs AS "at", agent, count(*) AS turns,
        count(*) FILTER (state = 'failed') AS failed_turns,
        median(secs) AS turn_p50_secs, quantile_cont(secs, 0.95) AS turn_p95_secs
    FROM turns WHERE epoch(ended_at) >= $since AND epoch(ended_at) < $until AND command IS NULL GROUP BY 1, 2
)
SELECT * FROM calls FULL JOIN ended USING ("at", agent)
WHERE agent IS NOT NULL AND ($agent::TEXT IS NULL OR agent = lower($agent)) ORDER BY 1, 2
"""

routes = Routes("records")


class Paging(Struct, frozen=True):
    limit: Annotated[int, Meta(ge=1, le=200)] = 50
    after: Cursor | None = None
    agent: ForeignId | None = None


class RunFilter(Paging, frozen=True):
    state: State | Literal["unreadable"] | None = None
    channel: Annotated[ForeignId, Meta(description="`slack`, `C123` or `slack:C123`.")] | None = None
    text: Annotated[ForeignId, Meta(description="Part of a message or an answer, or the start of an id.")] | None = None
    address: ForeignId | None = None
    principal: ForeignId | None = None
    parent: Annotated[ForeignId, Meta(description="List this run's children, which are else left out.")] | None = None
    order: Annotated[Literal["created", "updated"], Meta(description="From the newest back.")] = "created"


class Period(Struct, frozen=True):
    bucket: Literal["minute", "hour", "day"] = "hour"
    since: Moment | None = None
    until: Moment | None = None
    agent: ForeignId | None = None


class ListedRun(Struct, frozen=True):
    """A row of the recorder's `runs`. Times are Unix seconds."""

    run_id: str
    agent: str | None
    state: State | Literal["unreadable"]
    reason: str | None
    title: str | None
    address: str | None
    principal: str | None
    bridge: str | None
    channel: str | None
    parent_run_id: str | None
    origin_run_id: str | None
    created_at: float
    updated_at: float
    working_secs: float
    turns: int
    steps: int
    tool_calls: int
    input_tokens: int
    output_tokens: int
    cost_usd: float | None
    cost_with_children_usd: float | None
    verification: str | None
    changed_tests: int | None


class RunPage(Struct, frozen=True):
    """`total` counts all that match, and `next` is null on the last page."""

    runs: list[ListedRun]
    total: int
    next: str | None


class OpenRequest(Struct, frozen=True):
    """Answer it at `run_id`. `asked_by` is that run, or the child run that made the request."""

    run_id: str
    asked_by: str
    agent: str
    title: str | None
    opened_at: float
    request: Request


class RequestPage(Struct, frozen=True):
    requests: list[OpenRequest]
    total: int
    next: str | None


class Bucket(Struct, frozen=True):
    """The model calls and turns of one agent that ended in the period from `at`. The cost is of those with a price."""

    at: float
    agent: str
    model_calls: int = 0
    unpriced_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost_usd: float = 0
    model_p50_secs: float | None = None
    model_p95_secs: float | None = None
    turns: int = 0
    failed_turns: int = 0
    turn_p50_secs: float | None = None
    turn_p95_secs: float | None = None


class Series(Struct, frozen=True):
    """Buckets in which nothing ended are left out."""

    since: float
    until: float
    bucket_secs: int
    buckets: list[Bucket]


class _Asked(Struct, frozen=True):
    request_id: str
    asked_by: str
    us: int
    run_id: str
    agent: str
    title: str | None
    total: int


@routes.get("/runs", errors=("no_recorder",))
async def list_runs(caller: Caller, query: RunFilter) -> RunPage:
    """List runs, from the newest back."""
    given = {name: value for name, value in structs.asdict(query).items() if name in _RUN_FILTERS and value}
    conditions = [_RUN_FILTERS[name] for name in given] + ([] if query.parent else ["parent_run_id IS NULL"])
    columns = (f"epoch({name}) AS {name}" if name.endswith("_at") else name for name in ListedRun.__struct_fields__)
    us, last = _position(query.after, 1 << 62)
    found = await caller.client.sql(
        f"""
        WITH matching AS (
            SELECT run_id, epoch_us({query.order}_at) AS us FROM runs WHERE {" AND ".join(conditions)}
        ), page AS (
            FROM matching WHERE us < $us OR (us = $us AND run_id < $id) ORDER BY us DESC, run_id DESC LIMIT $limit
        )
        SELECT total, us, {", ".join(columns)}
        FROM (SELECT count(*) AS total FROM matching) LEFT JOIN (page JOIN runs USING (run_id)) ON true
        ORDER BY us DESC, run_id DESC
        """,
        given | {"us": us, "id": last, "limit": query.limit + 1},
    )
    rows = [row for row in found.dicts() if row["run_id"]]
    page = rows[: query.limit]
    more = f"{page[-1]['us']}-{page[-1]['run_id']}" if len(rows) > len(page) else None
    return RunPage(msgspec.convert(page, list[ListedRun]), found.rows[0][0], more)


@routes.get("/requests", errors=("no_recorder",))
async def list_requests(caller: Caller, query: Paging) -> RequestPage:
    """List the open questions and approvals of all runs, from the oldest on."""
    us, last = _position(query.after, 0)
    found = await caller.client.sql(
        _OPEN_REQUESTS, {"agent": query.agent, "us": us, "id": last, "limit": query.limit + 1}
    )
    rows = msgspec.convert(found.dicts(), list[_Asked])
    page, slots = rows[: query.limit], asyncio.Semaphore(_PARALLEL_READS)

    async def whole(run_id: str) -> tuple[Request, ...]:
        """From the journal: the recorder cuts long arguments, and nobody should approve half a command."""
        async with slots:
            return (await caller.client.show(run_id)).requests

    of_runs = await asyncio.gather(*map(whole, {row.run_id for row in page}))
    by_id = {request.request_id: request for requests in of_runs for request in requests}
    still_open = [
        OpenRequest(row.run_id, row.asked_by, row.agent, row.title, row.us / 1e6, by_id[row.request_id])
        for row in page
        if row.request_id in by_id
    ]
    more = f"{page[-1].us}-{page[-1].request_id}" if len(rows) > len(page) else None
    return RequestPage(still_open, rows[0].total if rows else 0, more)


@routes.get("/usage", errors=("no_recorder",))
async def read_usage(caller: Caller, query: Period) -> Series:
    """Read cost and latency over time. By default, the last 48 buckets."""
    secs = _BUCKET_SECS[query.bucket]
    until = (time.time() // secs + 1) * secs if query.until is None else query.until
    since = max(0, until - 48 * secs) if query.since is None else query.since
    if not 0 <= until - since <= MAX_BUCKETS * secs:
        raise ApiError("invalid_request", f"`since` must be before `until`, by at most {MAX_BUCKETS:,} buckets.")
    found = await caller.client.sql(_USAGE, {"secs": secs, "since": since, "until": until, "agent": query.agent})
    known = [{name: value for name, value in row.items() if value is not None} for row in found.dicts()]
    return Series(since, until, secs, msgspec.convert(known, list[Bucket]))


def _position(cursor: str | None, first: int) -> tuple[int, str]:
    us, _, last = (cursor or f"{first}-").partition("-")
    return int(us), last
