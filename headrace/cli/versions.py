"""`revisions` and `rollback`."""

from headrace.cli import output
from headrace.cli.target import Target

_HOSTS = {True: "up", False: "none up", None: "not needed"}


async def revisions(target: Target, name: str | None) -> None:
    async with target.client() as client:
        found = await client.revisions(name or target.agent_name)
    if target.json:
        output.json(found)
        return
    rows = [("REVISION", "PUBLISHED", "MODEL", "HOST", "")]
    for each in found:
        published = output.moment(each.published_at)
        rows.append((each.revision, published, each.model or "-", _HOSTS[each.hosted], "current" * each.current))
    output.table(rows)


async def rollback(target: Target, name: str | None, to: str | None) -> None:
    async with target.client() as client:
        release = await client.rollback(name or target.agent_name, to)
    if target.json:
        output.json(release)
        return
    output.line(f"New turns of {release.agent} get revision {release.revision}. Turns in progress keep theirs.")
    if release.hosted is False:
        output.note("No host has its code. Start one from that version's folder: headrace actor host --agent DIR")
