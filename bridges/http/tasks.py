"""The routes that store a task, and the one that waits for its result."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, structs

from headrace.bridges.http.problems import ApiError, Code
from headrace.bridges.http.routes import KEY_HEADER, Caller, Routes, refusing
from headrace.client import Ticket
from headrace.client.forks import fork_task
from headrace.client.tasks import new_task, publish
from headrace.messages.index import fingerprint
from headrace.messages.wire import MAX_FILES, Command, File, ForeignId, Result, Task, TaskOptions

MAX_WAIT_SECS = 600
MAX_TASK_BYTES = 64 << 20
"""Room for a task's longest text, and its files in base64."""

_INTAKE_SECS = 5
_FORK_SECS = 30
_REJECTIONS: dict[str, Code] = {
    "invalid_task": "invalid_task",
    "unknown_agent": "unknown_agent",
    "unknown_run": "invalid_task",
    "run_pruned": "unknown_run",
    "storage_full": "storage_full",
}
_STORES: dict[str, Any] = {
    "keyed": True,
    "statuses": (200, 202),
    "errors": ("wrong_principal", "key_reused", "too_many_connections", *_REJECTIONS.values()),
}

routes = Routes("tasks")


class Attachment(Struct, frozen=True, forbid_unknown_fields=True):
    """An image or a document, with `data` in base64."""

    name: ForeignId
    data: bytes
    media_type: str | None = None


class Act(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Who acts. Where an authenticator names the caller, `principal` can only repeat that name."""

    principal: ForeignId | None = None


class Message(Act, frozen=True, kw_only=True):
    """A message for an agent. The fields are those of a task on NATS."""

    text: Annotated[str, Meta(min_length=1)]
    metadata: dict[str, Any] | None = None
    context: Any = None
    files: Annotated[tuple[Attachment, ...], Meta(max_length=MAX_FILES)] = ()
    output_schema: dict[str, Any] | None = None
    options: TaskOptions | None = None
    reply_to: ForeignId | None = None


class Opening(Message, frozen=True, kw_only=True):
    """A run's first message. With `address`, it continues the agent's run there, if there is one."""

    agent: ForeignId | None = None
    address: ForeignId | None = None


class Checks(Act, frozen=True, kw_only=True):
    """With no `lane`, both are run."""

    lane: Literal["test", "build"] | None = None


class Fork(Act, frozen=True, kw_only=True):
    """`step` is the one after which the new run branches off. By default, the latest."""

    step: Annotated[int, Meta(ge=0, le=1 << 31)] | None = None


class Waiting(Struct, frozen=True):
    wait_secs: Annotated[float, Meta(ge=0, le=MAX_WAIT_SECS, description="How long to wait for the result.")] = 0


class Receipt(Struct, frozen=True):
    """A stored task. `run_id` is null until a supervisor has taken it in, and `result` in a 202."""

    task_id: str
    run_id: str | None
    result: Result | None = None


@routes.post("/runs", max_body_bytes=MAX_TASK_BYTES, **_STORES)
async def start_run(caller: Caller, body: Opening, query: Waiting) -> Receipt:
    """Start a run, or continue the one at an address."""
    return await _send(caller, body, query)


@routes.post("/runs/{run_id}/messages", max_body_bytes=MAX_TASK_BYTES, **_STORES)
async def send_message(caller: Caller, run_id: str, body: Message, query: Waiting) -> Receipt:
    """Add a turn to a run, or steer the one in progress."""
    return await _send(caller, body, query, run_id=run_id)


@routes.post("/runs/{run_id}/clear", **_STORES)
async def clear_run(caller: Caller, run_id: str, body: Act, query: Waiting) -> Receipt:
    """Have the model forget the conversation."""
    return await _command(caller, run_id, "clear", body, query)


@routes.post("/runs/{run_id}/compact", **_STORES)
async def compact_run(caller: Caller, run_id: str, body: Act, query: Waiting) -> Receipt:
    """Have the conversation replaced by a summary."""
    return await _command(caller, run_id, "compact", body, query)


@routes.post("/runs/{run_id}/retry", **_STORES)
async def retry_run(caller: Caller, run_id: str, body: Act, query: Waiting) -> Receipt:
    """Go on from where the last turn failed or was cancelled."""
    return await _command(caller, run_id, "retry", body, query)


@routes.post("/runs/{run_id}/verify", **_STORES)
async def verify_run(caller: Caller, run_id: str, body: Checks, query: Waiting) -> Receipt:
    """Run the checks on the run's files, with no model."""
    return await _command(caller, run_id, body.lane or "verify", body, query)


@routes.post("/runs/{run_id}/fork", keyed=True, errors=("wrong_principal", "key_reused", "refused"))
async def fork_run(caller: Caller, run_id: str, body: Fork) -> Receipt:
    """Open a run with this one's conversation and files as they were after a step."""
    task_id, principal = caller.task_id(), caller.acting_as(body.principal)
    await _check_key(caller, task := fork_task(run_id, body.step, task_id, principal))
    async with caller.api.waits.hold(caller.request, _FORK_SECS):
        with refusing("refused"):
            fork = await caller.client.fork(run_id, body.step, task_id=task_id, principal=principal)
        await _check_key(caller, task)
        return Receipt(task_id, fork)
    raise ApiError("unavailable", "No supervisor has made the fork yet. Start one, and repeat the idempotency key.")


@routes.get("/tasks/{task_id}", statuses=(200, 202), errors=("unknown_task", "too_many_connections"))
async def read_task(caller: Caller, task_id: ForeignId, query: Waiting) -> Receipt:
    """Read a task's result, or wait for it."""
    check_room(caller, query)
    ticket: Ticket = Ticket(task_id)
    result = await _result(caller, ticket, query) or await caller.client.result(ticket)
    receipt = await _receipt(caller, ticket, result, 1)
    if receipt.run_id is None:
        raise ApiError("unknown_task", f"No task {task_id!r} has been taken in. If it was sent, is a supervisor up?")
    return receipt


async def _send(caller: Caller, body: Message, query: Waiting, **more: Any) -> Receipt:
    more.update(
        task_id=caller.task_id(),
        principal=caller.acting_as(body.principal),
        files=[File(each.name, each.media_type, each.data) for each in body.files],
    )
    with refusing("invalid_task"):
        task = new_task(**structs.asdict(body) | more)
    return await _store(caller, task, query)


async def _command(caller: Caller, run_id: str, command: Command, body: Act, query: Waiting) -> Receipt:
    task = new_task("", command, run_id=run_id, task_id=caller.task_id(), principal=caller.acting_as(body.principal))
    return await _store(caller, task, query)


def check_room(caller: Caller, query: Waiting) -> None:
    """Before anything is stored, so that a refused request has started nothing."""
    if query.wait_secs:
        caller.api.waits.check_room()


async def awaited(caller: Caller, ticket: Ticket, query: Waiting) -> Receipt:
    return await _receipt(caller, ticket, await _result(caller, ticket, query), _INTAKE_SECS)


async def _store(caller: Caller, task: Task, query: Waiting) -> Receipt:
    check_room(caller, query)
    await _check_key(caller, task)
    ticket: Ticket = Ticket(task.task_id, await publish(caller.client.deployment, task))
    receipt = await awaited(caller, ticket, query)
    await _check_key(caller, task)
    result = receipt.result
    if result is None and receipt.run_id and await caller.client.was_rejected(ticket):
        result = await _result(caller, ticket, Waiting(_INTAKE_SECS))
    if result and result.agent is None:
        raise ApiError(_REJECTIONS.get(result.reason, "internal_error"), result.error or result.reason)
    return receipt


async def _check_key(caller: Caller, task: Task) -> None:
    """Before a task is stored, and again once it is taken in, since another with its key may have been on the way."""
    marker = await caller.client.deployment.index.marker(task.task_id) if KEY_HEADER in caller.request.headers else None
    if marker and marker.revision and marker.fingerprint != fingerprint(task):
        raise ApiError(
            "key_reused",
            f"This {KEY_HEADER} came with another body before, which became the task {task.task_id}. Use a new key.",
        )


async def _result(caller: Caller, ticket: Ticket, query: Waiting) -> Result | None:
    if query.wait_secs:
        async with caller.api.waits.hold(caller.request, query.wait_secs):
            return await caller.client.wait(ticket)
    return None


async def _receipt(caller: Caller, ticket: Ticket, result: Result | None, intake_secs: float) -> Receipt:
    if result:
        return Receipt(ticket.task_id, result.run_id, result)
    caller.status = 202
    async with caller.api.waits.hold(caller.request, intake_secs):
        return Receipt(ticket.task_id, await caller.client.run_id(ticket))
    return Receipt(ticket.task_id, None)
