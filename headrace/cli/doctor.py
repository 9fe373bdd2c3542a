"""`doctor`: what works on this host, and what to do about the rest."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from msgspec import Struct

from headrace.actors.executor import inspect_host
from headrace.actors.mcp.trial import try_server
from headrace.actors.model import check_model
from headrace.agent.folder import load_agent, read_config
from headrace.bridges.hosting import module_of
from headrace.bus.embedded.binary import find_server
from headrace.cli import output
from headrace.cli.target import Target
from headrace.errors import HeadraceError, SetupError


class Finding(Struct, frozen=True):
    check: str
    ok: bool
    detail: str


async def doctor(target: Target, model: str | None) -> int:
    async def agent() -> str:
        revision = load_agent(target.agent).revision
        return f"{revision.name}, with {', '.join(tool.name for tool in revision.tools)}"

    async def chosen_model() -> str:
        models = dict.fromkeys(map(check_model, load_agent(target.agent, model=model).model_configs()))
        return f"{', '.join(models)} (not called)" if models else "none is needed"

    async def server() -> str:
        async with target.client() as client:
            version = client.connection.connected_server_version
        name = f"nats-server {version.major}.{version.minor}.{version.patch}"
        if target.nats:
            return f"{name}. No client can see whether it syncs each write: it needs `sync_interval: always`."
        return f"{name}, embedded, from {find_server()}. It syncs each write to {target.data_folder}."

    async def sandbox() -> str:
        report = await asyncio.to_thread(inspect_host, read_config(target.agent).sandbox)
        if not report.ok:
            raise SetupError(report.summary)
        return "\n".join([report.summary, *(f"Left open: {item}" for item in report.left_open)])

    checks = {"agent": agent, "model": chosen_model, "server": server, "sandbox": sandbox}
    findings = [await _find(name, check) for name, check in checks.items()]
    findings += await _mcp_servers(target)
    findings += await _bridges(target)
    if target.json:
        output.json(findings)
    else:
        for finding in findings:
            output.write("ok   " if finding.ok else "FAIL ", colour="green" if finding.ok else "red")
            output.line(f"{finding.check:7} " + finding.detail.replace("\n", "\n" + " " * 13))
    return 0 if all(finding.ok for finding in findings) else SetupError.exit_code


async def _mcp_servers(target: Target) -> list[Finding]:
    checks = {}
    with suppress(HeadraceError):  # The check of the agent reports it.
        for agent in load_agent(target.agent).tree():
            for name, server in agent.revision.config.mcp.in_use().items():
                checks[name, repr(server)] = partial(try_server, agent, name)
    return await asyncio.gather(*(_find(f"mcp {name}", check) for (name, _), check in checks.items()))


async def _bridges(target: Target) -> list[Finding]:
    checks = {}
    with suppress(HeadraceError):  # The check of the agent reports it.
        config = read_config(target.agent)
        modules = {kind: module_of(kind) for kind in config.bridges.configured()}
        checks = {kind: partial(module.check, config) for kind, module in modules.items() if hasattr(module, "check")}
    return await asyncio.gather(*(_find(kind, check) for kind, check in checks.items()))


async def _find(name: str, check: Callable[[], Awaitable[str]]) -> Finding:
    try:
        return Finding(name, True, await check())
    except HeadraceError as error:
        return Finding(name, False, str(error))
