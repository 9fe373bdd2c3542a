"""The tables, each as the type of its rows. `docs/recorder.md` describes every column."""

from typing import ClassVar, NewType

from msgspec import Struct

Moment = NewType("Moment", float)
"""In Unix seconds, and a `TIMESTAMP` in the file."""
Json = NewType("Json", str)


class Row(Struct, omit_defaults=True, kw_only=True, gc=False):
    table: ClassVar[str]
    unsettled: ClassVar[str | None] = None
    """The condition for rows that may yet change. A batch replaces those of its runs, and only adds to the others."""

    run_id: str
    agent: str | None = None


class RunRow(Row, kw_only=True):
    table = "runs"
    unsettled = "true"

    state: str
    reason: str | None = None
    title: str | None = None
    address: str | None = None
    reply_to: str | None = None
    bridge: str | None = None
    channel: str | None = None
    principal: str | None = None
    parent_run_id: str | None = None
    origin_run_id: str | None = None
    origin_step: int | None = None
    created_at: Moment
    updated_at: Moment
    working_secs: float
    turns: int
    steps: int
    tool_calls: int
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cost_usd: float | None
    cost_with_children_usd: float | None
    verification: str | None = None
    changed_tests: int | None = None
    entries: int
    problem: str | None = None


class TurnRow(Row, kw_only=True):
    table = "turns"
    unsettled = "ended_at IS NULL"

    task_id: str
    revision: str | None = None
    state: str
    reason: str | None = None
    command: str | None = None
    principal: str | None = None
    reply_to: str | None = None
    text: str
    response: str | None = None
    error: str | None = None
    metadata: Json
    submitted_at: Moment
    ended_at: Moment | None = None
    secs: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cost_usd: float | None = None
    verification: str | None = None


class CallRow(Row, kw_only=True):
    task_id: str
    call_id: str
    started_at: Moment | None = None
    ended_at: Moment
    secs: float | None = None
    status: str
    error: str | None = None


class StepRow(CallRow, kw_only=True):
    table = "steps"

    purpose: str
    model: str | None = None
    finish: str | None = None
    tool_calls: int
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cost_usd: float | None


class ToolCallRow(CallRow, kw_only=True):
    table = "tool_calls"

    tool: str
    caller: str
    arguments: Json | None = None
    exit_code: int | None = None
    output_chars: int


class RequestRow(Row, kw_only=True):
    table = "requests"
    unsettled = "closed_at IS NULL"

    task_id: str
    request_id: str
    kind: str
    prompt: str
    tool: str | None = None
    arguments: Json | None = None
    outcome: str
    principal: str | None = None
    answer: str | None = None
    opened_at: Moment
    expires_at: Moment | None = None
    closed_at: Moment | None = None


class CheckRow(Row, kw_only=True):
    table = "checks"

    task_id: str
    lane: str
    command: str
    status: str
    reason: str
    exit_code: int | None = None
    call_id: str | None = None
    attempts: int
    failures: int
    signatures: list[str]
    first_at: Moment | None = None
    last_at: Moment | None = None
    binding_id: str | None = None
    binding: Json | None = None
    changed: list[str]
    paths: list[str]
    detail: str | None = None
    delivered_files: str | None = None
    tests_changed: list[str]
    ended_at: Moment


TABLES: tuple[type[Row], ...] = (RunRow, TurnRow, StepRow, ToolCallRow, RequestRow, CheckRow)

VIEWS = {
    "daily_cost": """
        SELECT ended_at::DATE AS day, agent, model, count(*) AS calls,
            sum(input_tokens)::BIGINT AS input_tokens, sum(output_tokens)::BIGINT AS output_tokens,
            sum(cached_tokens)::BIGINT AS cached_tokens, round(sum(cost_usd), 9) AS cost_usd,
            count(*) FILTER (cost_usd IS NULL) AS unpriced_calls
        FROM steps WHERE status = 'ok' GROUP BY ALL ORDER BY day DESC, agent, model""",
    "daily_latency": """
        SELECT ended_at::DATE AS day, agent, count(*) AS turns, count(*) FILTER (state = 'failed') AS failures,
            quantile_disc(secs, 0.5) AS median_secs, quantile_disc(secs, 0.95) AS p95_secs, max(secs) AS max_secs
        FROM turns WHERE ended_at IS NOT NULL GROUP BY ALL ORDER BY day DESC, agent""",
    "failing_tools": """
        SELECT agent, tool, count(*) AS calls, count(*) FILTER (status != 'ok') AS failures,
            round(failures / calls, 3) AS failure_rate, max(ended_at) FILTER (status != 'ok') AS last_failed_at,
            arg_max(error, (ended_at, run_id, call_id)) FILTER (status != 'ok') AS last_error
        FROM tool_calls WHERE status IN ('ok', 'failed', 'invalid', 'unknown')
        GROUP BY agent, tool HAVING failures > 0 ORDER BY failures DESC, agent, tool""",
    "flaky_checks": """
        WITH by_inputs AS (
            SELECT agent, lane, command, bool_or(exit_code = 0) AND bool_or(failures > 0) AS flaky,
                max(ended_at) AS ended_at, arg_max(run_id, (ended_at, run_id)) AS run_id
            FROM checks WHERE binding IS NOT NULL
            GROUP BY agent, lane, command, binding->>['files', 'other_files', 'toolchain'])
        SELECT agent, lane, command, count(*) AS versions, count(*) FILTER (flaky) AS flaky_versions,
            max(ended_at) FILTER (flaky) AS last_seen_at,
            arg_max(run_id, (ended_at, run_id)) FILTER (flaky) AS last_run_id
        FROM by_inputs GROUP BY agent, lane, command HAVING flaky_versions > 0
        ORDER BY flaky_versions DESC, agent, lane, command""",
    "approvals": "SELECT * EXCLUDE (kind) FROM requests WHERE kind = 'approval'",
}

EDITION = 1
"""Raise it when the same journal would give other rows. A change of columns or views is noticed without that."""
