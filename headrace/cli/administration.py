"""The commands that set a deployment up: `provision` and `keys`."""

from typing import Annotated

import typer
from typer import Option

from headrace.cli import output
from headrace.cli.command import Target, command

app = typer.Typer()

Pools = Annotated[
    list[str] | None, Option("--pool", metavar="NAME", help="A pool of executors beside `default`. May be repeated.")
]


@command(app)
async def provision(
    target: Target,
    pools: Pools = None,
    replicas: Annotated[
        int | None,
        Option(min=1, max=5, envvar="HEADRACE_REPLICAS", help="How many servers of a cluster keep each stream."),
    ] = None,
) -> None:
    """Create the deployment's streams, buckets and queues. It is safe to run again."""
    from headrace import ids, subjects
    from headrace.bus.reach import reach
    from headrace.store.deployment import open_bus
    from headrace.store.provisioning import provision

    root = ids.checked_name("the root subject", target.root)
    named = [subjects.DEFAULT_POOL, *(ids.checked_name("a pool", pool) for pool in pools or ())]
    async with reach(target.server(find=False)) as connection, open_bus(connection) as bus:
        done = await provision(bus, root, named, replicas)
    if target.json:
        output.json(done)
    else:
        output.line(
            f"Provisioned {root}: {len(done.created)} streams created, {len(done.changed)} changed. "
            f"Replicas: {done.replicas}. Pools: {', '.join(done.pools)}."
        )
