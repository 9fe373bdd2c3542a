"""The commit that a run starts from, and where its changes may go. Both are fixed when the run opens."""

import asyncio

from headrace import ids
from headrace.bridges.chat.records import Records
from headrace.bridges.github.api import Api
from headrace.bridges.github.git import cloning
from headrace.bridges.github.objects import Issue, Pull, Repository, is_by
from headrace.bridges.github.places import Spot
from headrace.client.folders import pack_folder
from headrace.messages.base import FORMAT, Data
from headrace.messages.start import Start

BRANCHES = "headrace/"
"""The bridge pushes to no branch whose name starts otherwise."""

_MOST_COMMITS = 100


class Origin(Data, frozen=True):
    """It is in the bridge's own stream, since any client can write a task's metadata."""

    v: int
    repository: str
    number: int
    title: str
    commit: str
    base: str | None
    """The branch that its pull request is for. None for a fork's code, which must not get onto a branch here."""
    branch: str


def origin_key(run_id: str) -> str:
    return f"origin.{run_id}"


async def starting_files(api: Api, records: Records, spot: Spot, issue: Issue, task_id: str) -> Start | None:
    """None for a repository with no commit."""
    run_id = ids.new_run_id(task_id)
    branch, depth = f"{BRANCHES}{spot.number}-{run_id[:6]}", 1
    async with cloning(api, spot.repository) as clone:
        commit: str | None
        if isinstance(issue, Pull) and not issue.merged_at:
            commit, base, depth = issue.head.sha, None, min(issue.commits, _MOST_COMMITS) + 1
            if not is_from_fork(spot, issue):
                base = issue.head.ref
                if base.startswith(BRANCHES) and is_by(issue, (await api.app()).login):
                    base, branch = issue.base.ref, base
        else:
            base = await default_branch(api, spot.repository)
            commit = await clone.tip(base)
        if commit is None:
            return None
        origin = Origin(FORMAT, spot.repository, spot.number, issue.title, commit, base, branch)
        origin = await records.first(origin_key(run_id), origin)  # An earlier try may have sent the task.
        await clone.fetch(origin.commit, depth)
        await clone.git("checkout", "-q", "-B", origin.branch, origin.commit)
        return Start(archive=await asyncio.to_thread(pack_folder, clone.folder))


async def default_branch(api: Api, repository: str) -> str:
    return (await api.call(repository, "GET", "")).json(Repository).default_branch


def is_from_fork(spot: Spot, pull: Pull) -> bool:
    return pull.head.repo is None or pull.head.repo.full_name.lower() != spot.repository
