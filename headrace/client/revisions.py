"""An agent's revisions, and going back to an earlier one."""

from msgspec import Struct, structs

from headrace.client.stalls import Lookout
from headrace.errors import UsageError
from headrace.store.deployment import Deployment


class Release(Struct, frozen=True):
    """A revision that is, or has been, an agent's current one."""

    agent: str
    revision: str
    published_at: float
    """When it first became current, in Unix seconds."""
    replaced: str | None
    """The revision that was current until then."""
    current: bool
    model: str | None
    hosted: bool | None
    """Whether a host with its code is up. None if it has no code."""


async def chosen(deployment: Deployment, agent: str | None) -> str:
    """A published agent's name. The only one needs no naming."""
    agents = await deployment.index.agents()
    if not agents:
        raise UsageError("No agent is published here. Publish one with `headrace publish --agent DIR`.")
    if agent is None and len(agents) == 1:
        return next(iter(agents))
    if agent is None or agent.lower() not in agents:
        raise UsageError(f"Name one of the published agents: {', '.join(sorted(agents))}.")
    return agent.lower()


async def releases(deployment: Deployment, agent: str | None) -> list[Release]:
    """From the newest back."""
    agent = await chosen(deployment, agent)
    history, lookout = await deployment.index.history(agent), Lookout(deployment)
    found: dict[str, Release] = {}
    before = None
    for revision_id, at in history:
        if revision_id not in found:
            revision = await deployment.index.revision(revision_id)
            hosts = [await lookout.is_served("host", revision.config.pools.host, code) for code in revision.codes()]
            current, hosted = revision_id == history[-1][0], all(hosts) if hosts else None
            found[revision_id] = Release(agent, revision_id, at, before, current, revision.config.model, hosted)
        before = revision_id
    return list(reversed(found.values()))


async def roll_back(deployment: Deployment, agent: str | None, to: str | None) -> Release:
    """By default to the revision that the current one replaced, so that a second rollback goes further back."""
    known = await releases(deployment, agent)
    current = next(release for release in known if release.current)
    wanted = to or current.replaced
    fitting = [release for release in known if wanted and release.revision.startswith(wanted.lower())]
    if len(fitting) != 1:
        problem = f"{to!r} is not one revision of" if to else f"No revision came before {current.revision} of"
        raise UsageError(f"{problem} {current.agent}. Name one of: {', '.join(each.revision for each in known)}.")
    await deployment.index.point(current.agent, fitting[0].revision)
    return structs.replace(fitting[0], current=True)
