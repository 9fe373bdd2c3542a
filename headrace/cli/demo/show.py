"""The demo itself. The server, the actors, the sandbox and the kill are real."""

import asyncio
import os
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory

from headrace.actors import Options, serve
from headrace.actors.model import check_model
from headrace.agent.folder import LoadedAgent, load_agent
from headrace.bus.embedded import EmbeddedServer
from headrace.cli import output
from headrace.cli.demo import script
from headrace.cli.target import Target
from headrace.cli.transcript import Transcript, conclude
from headrace.client import Client
from headrace.errors import SetupError, UsageError
from headrace.messages.entries import CallTool, Reported, Started
from headrace.testing import ScriptedModel

AGENT = Path(__file__).with_name("agent")


async def demo(target: Target, model: str | None) -> int:
    if target.agent:
        raise UsageError("The demo brings its own agent. Leave out --agent.")
    screen = sys.stderr if target.json else output.stdout
    async with AsyncExitStack() as stack:
        data = target.data or Path(stack.enter_context(TemporaryDirectory(prefix="headrace-demo-")))
        # A server of its own, whatever NATS_URL says: the demo must not publish into a real deployment.
        server = EmbeddedServer(data)
        if not target.data:
            stack.callback(server.wait_until_stopped)
        target = replace(target, data=data, root=f"demo-{token_hex(3)}" if target.data else target.root)
        agent, which = _agent(stack, model)
        output.write(f"Model: {which}\nThe server, the actors, the sandbox and the kill are real.\n\n", screen, "dim")

        client = await stack.enter_async_context(Client.at(server, target.root))
        await agent.publish(client.deployment)
        options = Options(root=target.root, agent=agent, drain_secs=1)
        await stack.enter_async_context(serve(client.connection, options, ["supervisor", "model"]))
        active = await stack.enter_async_context(_executor(target))
        standby = await stack.enter_async_context(_executor(target))

        ticket = await client.submit("A test fails. Fix the code so that every test passes.")
        run = await client.run_id(ticket)
        transcript = Transcript(screen)
        commands: list[str] = []
        async with aclosing(client.activity(run)) as events:
            async for event in events:
                match event.body:
                    case Reported():
                        break
                    case CallTool(tool="bash") as order:
                        commands.append(order.call)
                    case Started() as claim if claim.call in commands[1:2]:
                        active.kill()
                        news = f"kill -9 {active.pid}: the executor dies mid-command. {standby.pid} is standing by.\n"
                        transcript.end_line()
                        output.write(news, screen, "red")
                transcript.add(run, event.body)
        if len(commands) < 2:
            output.write("The model ran fewer than two commands, so no executor was killed.\n", screen, "red")
        patches = "".join(change.patch for change in await client.diff(run))
        output.write("\n" + (patches or "The project's files are unchanged.\n") + "\n", screen)
        return conclude(await client.wait(ticket), target, response_shown=True)


def _agent(stack: AsyncExitStack, model: str | None) -> tuple[LoadedAgent, str]:
    agent = load_agent(AGENT, model=model, shared=False)
    try:
        return agent, f"{check_model(agent.revision.config)}, a real one."
    except SetupError:
        if model:
            raise
    scripted = stack.enter_context(ScriptedModel(script.reply))
    which = "scripted, since no API key is set. Set OPENAI_API_KEY or ANTHROPIC_API_KEY for a real one."
    return load_agent(AGENT, model=scripted.endpoint, shared=False), which


@asynccontextmanager
async def _executor(target: Target) -> AsyncIterator[Process]:
    # With this interpreter first on PATH, the sandbox has a `python3` wherever Headrace runs.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    environment = {name: value for name, value in os.environ.items() if name != "NATS_URL"} | {"PATH": path}
    options = ("--data", str(target.data), "--root", target.root, "--drain-secs", "0")
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", "headrace", "actor", "executor", *options, stdout=PIPE, env=environment
    )
    try:
        assert process.stdout
        if b"ready" not in await process.stdout.readline():
            raise SetupError("The executor did not start. `headrace doctor` says what this host lacks.")
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.wait()
