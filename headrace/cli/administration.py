"""The commands that set a deployment up: `keys` and `provision`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from headrace.cli import output
from headrace.cli.command import Target, command
from headrace.errors import UsageError

app = typer.Typer()

Pools = Annotated[
    list[str] | None, Option("--pool", metavar="NAME", help="A pool of executors beside `default`. May be repeated.")
]
Bridges = Annotated[list[str] | None, Option("--bridge", metavar="KIND", help="A chat bridge. May be repeated.")]


@command(app, project="ignore")
async def keys(
    target: Target,
    folder: Annotated[Path, Argument(metavar="DIR", help="Where the keys are kept.")],
    pools: Pools = None,
    bridges: Bridges = None,
    replace: Annotated[list[str] | None, Option(metavar="KEY", help="Make this key anew. May be repeated.")] = None,
    remove: Annotated[list[str] | None, Option(metavar="KEY", help="Drop a pool's or a bridge's key.")] = None,
    quota_gib: Annotated[
        int | None, Option(min=0, max=1 << 19, help="How much the streams may store, with all replicas. 0 is no limit.")
    ] = None,
) -> None:
    """Make an NKey for each role, and the server's permissions. Run it again to add or replace keys."""
    from headrace import ids
    from headrace.bus.keyring import issue

    add = [f"executor-{pool}" for pool in _pools(pools)] + [f"bridge-{kind}" for kind in _bridges(bridges)]
    root = ids.checked_name("the root subject", target.root)
    issued = issue(folder.absolute(), root, add, replace or (), remove or (), quota_gib and quota_gib << 30)
    if target.json:
        output.json(issued)
        return
    output.table([[f"{key}.nk", public, "new" if key in issued.new else ""] for key, public in issued.keys.items()])
    options = [f" --pool {pool}" for pool in issued.pools] + [f" --bridge {kind}" for kind in issued.bridges]
    output.line(f"\n1. Copy {folder}/accounts.conf beside each server's configuration, and have this line there:")
    output.line('   accounts { include "accounts.conf" }')
    output.line("2. Start the server, or reload it twice: nats-server --signal reload")
    output.line(f"3. NATS_NKEY={folder}/admin.nk headrace provision --nats URL{target.flags}{''.join(options)}")
    if "admin" in issued.new:
        output.line(f"\nIf the server has runs already, they stay in the account that they are in. {_way_over(root)}")


@command(app)
async def provision(
    target: Target,
    pools: Pools = None,
    bridges: Bridges = None,
    replicas: Annotated[
        int | None,
        Option(min=1, max=5, envvar="HEADRACE_REPLICAS", help="How many servers of a cluster keep each stream."),
    ] = None,
) -> None:
    """Create the deployment's streams, buckets and queues. It is safe to run again."""
    from headrace import ids
    from headrace.bus.reach import reach
    from headrace.store.deployment import open_bus
    from headrace.store.provisioning import provision
    from headrace.subjects import Subjects

    root, pools, bridges = ids.checked_name("the root subject", target.root), _pools(pools), _bridges(bridges)
    async with reach(target.server(find=False)) as connection, open_bus(connection) as bus:
        is_admin = bus.grants is not None and bus.grants.key == "admin"
        index = await bus.stream_info(Subjects(root).index_stream) if is_admin else None
        done = await provision(bus, root, pools, bridges, replicas)
    if is_admin and not (index and index["state"]["messages"]):
        output.note(f"This account starts empty. Runs from before the keys are not in it. {_way_over(root)}")
    if target.json:
        output.json(done)
    else:
        output.line(
            f"Provisioned {root}: {len(done.created)} streams created, {len(done.changed)} changed. "
            f"Replicas: {done.replicas}. Pools: {', '.join(done.pools)}."
        )


def _way_over(root: str) -> str:
    """No key can see into another account, so all that can be done is to say so."""
    return (
        f"To keep them, stop the server, and in its store_dir put the folder jetstream/$G in the place of "
        f"jetstream/{root.upper()}. For a cluster, see docs/keys.md."
    )


def _pools(given: list[str] | None) -> list[str]:
    from headrace import ids, subjects

    for pool in given or ():
        if subjects.is_private(ids.checked_name("a pool", pool) + "-"):
            raise UsageError(f"The pool {pool} would share its files with `headrace run`. Choose another name.")
    return given or []


def _bridges(given: list[str] | None) -> list[str]:
    from headrace import ids

    return [ids.checked_name("a bridge", kind.lower()) for kind in given or ()]
