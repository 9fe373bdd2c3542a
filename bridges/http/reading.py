"""The routes that read one run from its journal. They need no actor."""

from contextlib import suppress
from pathlib import PurePosixPath
from typing import Annotated
from urllib.parse import quote

from aiohttp import web
from msgspec import Meta, Struct

from headrace.bridges.http.problems import ApiError
from headrace.bridges.http.routes import Caller, Routes, refusing
from headrace.client import Change, FileInfo
from headrace.client.files import version
from headrace.client.timeline import CallView, Timeline
from headrace.errors import UsageError
from headrace.messages.wire import ForeignId

StepNumber = Annotated[int, Meta(ge=0, le=1 << 31)]
FilePath = Annotated[str, Meta(max_length=4096, description="Within the workspace.")]

routes = Routes("runs")


class Cutting(Struct, frozen=True):
    call_chars: Annotated[int, Meta(ge=0, le=1 << 24, description="Of each call's arguments and output.")] = 2000


class Place(Struct, frozen=True):
    path: FilePath = ""
    step: Annotated[StepNumber, Meta(description="After this step. By default, now.")] | None = None


class Span(Place, frozen=True):
    since: Annotated[StepNumber, Meta(description="The step to compare with. 0 is the start.")] = 0


class Below(Struct, frozen=True):
    path: FilePath = ""


class WhichAgent(Struct, frozen=True):
    agent: Annotated[ForeignId, Meta(description="It may be left out while only one is published.")] | None = None


class FileList(Struct, frozen=True):
    """`unsaved` says why the workspace could not be saved, if so. The files are then of the last snapshot before."""

    files: list[FileInfo]
    unsaved: str | None


class Diff(Struct, frozen=True):
    changes: tuple[Change, ...]


class Addressed(Struct, frozen=True):
    agent: str
    address: str
    run_id: str


@routes.get("/runs/{run_id}")
async def read_run(caller: Caller, run_id: str, query: Cutting) -> Timeline:
    """Read a run as turns, steps and calls."""
    return await caller.client.timeline(run_id, query.call_chars)


@routes.get("/runs/{run_id}/calls/{call_id}", errors=("unknown_call",))
async def read_call(caller: Caller, run_id: str, call_id: str) -> CallView:
    """Read one call, with nothing cut."""
    for call in (await caller.client.timeline(run_id)).every_call():
        if call.call_id == call_id:
            return call
    raise ApiError("unknown_call", f"Run {run_id} has no call {call_id!r}.")


@routes.get("/runs/{run_id}/files", errors=("no_such_file",))
async def list_files(caller: Caller, run_id: str, query: Place) -> FileList:
    """List a run's files at or below a path."""
    with refusing("no_such_file"):
        found = await version(caller.client.deployment, run_id, query.step)
        return FileList(found.list(query.path), found.unsaved)


@routes.get("/runs/{run_id}/files/content", media_type="application/octet-stream", errors=("no_such_file",))
async def read_file(caller: Caller, run_id: str, query: Place) -> web.Response:
    """Download one file. Whatever it holds, a browser only saves it."""
    with refusing("no_such_file"):
        content = await caller.client.read_file(run_id, query.path, at=query.step)
    name = quote(PurePosixPath(query.path).name, safe="")
    return web.Response(body=content, headers={"Content-Disposition": f"attachment; filename*=UTF-8''{name}"})


@routes.get("/runs/{run_id}/diff", errors=("no_such_file",))
async def diff_run(caller: Caller, run_id: str, query: Span) -> Diff:
    """Read what changed in a run's files between two steps."""
    with refusing("no_such_file"):
        return Diff(await caller.client.diff(run_id, query.path, since=query.since, at=query.step))


@routes.get("/runs/{run_id}/steps/{step}/diff", errors=("no_such_file",))
async def diff_step(caller: Caller, run_id: str, step: StepNumber, query: Below) -> Diff:
    """Read what one step changed in the run's files."""
    client = caller.client
    with suppress(UsageError):
        return Diff(await client.diff(run_id, query.path, since=max(step - 1, 0), at=step))
    with refusing("no_such_file"):  # The step before it may have got no reply.
        before = max((each.step for each in await client.steps(run_id) if each.step < step), default=0)
        return Diff(await client.diff(run_id, query.path, since=before, at=step))


@routes.get("/addresses/{address}", errors=("unknown_address", "unknown_agent"))
async def read_address(caller: Caller, address: ForeignId, query: WhichAgent) -> Addressed:
    """Find the run that a message to this address would continue."""
    agents = await caller.client.agents()
    agent = query.agent.lower() if query.agent else next(iter(agents)) if len(agents) == 1 else ""
    if agent not in agents:
        raise ApiError("unknown_agent", f"Set `agent` to a published one: {', '.join(sorted(agents)) or 'none is'}.")
    if run_id := await caller.client.run_at(agent, address):
        return Addressed(agent, address, run_id)
    raise ApiError("unknown_address", f"{agent} has no run at {address!r}. A message to that address opens one.")
