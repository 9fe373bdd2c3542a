"""The routes of schedules. An outside system's credential fires its schedule, and opens nothing else."""

import os
from typing import Annotated, Any

from msgspec import Meta, Struct

from headrace.bridges.http.access import STRONG_CHARS, has_token, named_by
from headrace.bridges.http.problems import ApiError
from headrace.bridges.http.routes import Caller, Routes
from headrace.client import schedules
from headrace.client.schedules import MAX_NEXT_TIMES, ScheduleInfo
from headrace.errors import SetupError, UsageError
from headrace.messages.config import Config
from headrace.messages.schedules import Firing, FiringState, Schedule
from headrace.messages.wire import ForeignId

routes = Routes("schedules")


class ScheduleQuery(Struct, frozen=True):
    agent: ForeignId | None = None
    next_times: Annotated[int, Meta(ge=0, le=MAX_NEXT_TIMES)] = 5


class FiringQuery(Struct, frozen=True):
    agent: ForeignId | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 20


class Schedules(Struct, frozen=True):
    schedules: list[ScheduleInfo]


class Firings(Struct, frozen=True):
    firings: list[Firing]


class ManualTrigger(Struct, frozen=True, forbid_unknown_fields=True):
    """`data` is for the model, or for the schedule's `prepare`."""

    agent: ForeignId | None = None
    data: Any = None
    principal: ForeignId | None = None


class ExternalTrigger(Struct, frozen=True, forbid_unknown_fields=True):
    """The same `id` never fires twice, so a sender can repeat its request."""

    id: ForeignId
    agent: ForeignId | None = None
    data: Any = None


class Triggered(Struct, frozen=True):
    """All that an outside system learns of its firing."""

    id: str
    state: FiringState


@routes.get("/schedules")
async def list_schedules(caller: Caller, query: ScheduleQuery) -> Schedules:
    """List the published schedules, with their next times."""
    return Schedules(await caller.client.schedules(query.agent, next_times=query.next_times))


@routes.get("/schedules/{name}/firings", errors=("unknown_schedule",))
async def list_firings(caller: Caller, name: str, query: FiringQuery) -> Firings:
    """Read a schedule's history, from the newest back."""
    return Firings(await caller.client.firings(name, query.agent, limit=query.limit))


@routes.post(
    "/schedules/{name}/trigger",
    statuses=(200, 202),
    errors=("unknown_schedule", "wrong_principal", "key_reused"),
    keyed=True,
)
async def trigger_schedule(caller: Caller, name: str, body: ManualTrigger) -> Firing:
    """Fire a schedule now. With 202, the trigger is stored and no scheduler has taken it yet."""
    principal = caller.acting_as(body.principal)
    firing = await caller.client.trigger(
        name, body.agent, trigger_id=caller.task_id(), data=body.data, principal=principal
    )
    caller.status = 202 if firing.state == "pending" else 200
    return firing


@routes.post(
    "/schedules/{name}/external",
    open=True,
    statuses=(202,),
    errors=("unauthorized", "unknown_schedule", "key_reused", "internal_error", "unavailable"),
)
async def trigger_from_outside(caller: Caller, name: str, body: ExternalTrigger) -> Triggered:
    """Fire a schedule with its own bearer token, or as `authorize_trigger` allows. The API's token does not count."""
    deployment = caller.client.deployment
    agent, principal = await _authorised(caller, name, body.agent)
    firing = await schedules.trigger(deployment, name, agent, "external", body.id, body.data, principal, 0)
    caller.status = 202
    return Triggered(firing.id, firing.state)


def check_tokens(config: Config) -> None:
    for schedule in config.schedules:
        if schedule.trigger_token_env and not _token(schedule):
            raise SetupError(
                f"The schedule {schedule.name} needs a token of {STRONG_CHARS} characters or more in "
                f"{schedule.trigger_token_env}. Export it, or put it in `.env`; `openssl rand -hex 16` makes one. "
                "To do without outside triggers, remove its `trigger_token_env`, or use `up --without http`."
            )


async def _authorised(caller: Caller, name: str, agent: str | None) -> tuple[str | None, str | None]:
    """The agent and the principal. A stranger does not learn which schedules there are."""
    host, authorize = caller.api.host, caller.api.host.authorize_trigger
    # The function is one agent's, and does not speak for the others on the deployment.
    is_own = agent is None or agent.lower() == host.agent
    if authorize and is_own and (principal := await named_by(authorize, caller.request, "authorize_trigger")):
        return host.agent, principal
    try:
        agent, schedule = await schedules.find(caller.client.deployment, name, agent)
        if (token := _token(schedule)) and has_token(caller.request, token):
            return agent, None
    except UsageError:
        pass
    raise ApiError(
        "unauthorized",
        "Send `Authorization: Bearer TOKEN`, with the value of the schedule's `trigger_token_env` on this server. "
        "If several agents have a schedule of this name, give `agent`.",
    )


def _token(schedule: Schedule) -> bytes | None:
    token = os.environ.get(schedule.trigger_token_env or "", "").strip()
    return token.encode(errors="replace") if len(token) >= STRONG_CHARS else None
