"""Hosts the actors in a fresh interpreter that may connect only to loopback, and prints what happened."""

import asyncio
import json
import os
import sys
import threading
from pathlib import Path

from headrace.actors import Options, serve
from headrace.actors.model import check_model
from headrace.agent.folder import load_agent
from headrace.client import Client
from headrace.messages.models import Endpoint
from tests.actors.model.providers import Provider, anthropic, openai

report = {"outside": [], "imported_on": None}


def audit(event, arguments):
    if event == "import" and arguments[0].startswith("litellm"):
        report["imported_on"] = report["imported_on"] or threading.current_thread().name
    host = None
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    if host not in (None, "127.0.0.1", b"127.0.0.1"):
        report["outside"].append(str(host))
        raise OSError("This process is offline.")


async def main(data):
    async with Provider() as provider, Client.connect(data=data) as client:

        async def publish(model):
            agent = load_agent(model=Endpoint(model, provider.url))
            check_model(agent.revision.config)
            await agent.publish(client.deployment)

        provider.answer(openai("Direct."), anthropic("Claude."), openai("Uncounted.", usage=None))
        await publish("openai/gpt-5.4")
        async with serve(client.connection, Options(), ["supervisor", "model"]):
            report["direct_cost"] = (await client.run("Go.")).usage.cost_usd
        await publish("anthropic/claude-sonnet-4-6")
        async with serve(client.connection, Options(), ["supervisor", "host"]):
            report["loaded_without_need"] = "litellm" in sys.modules
        async with serve(client.connection, Options(), ["supervisor", "model"]):
            report["loaded_before_work"] = hasattr(sys.modules.get("litellm"), "acompletion")
            first = await client.run("Go.")
            await publish("hosted_vllm/llama-3")
            report["responses"] = [first.response, (await client.run("Go.")).response]
    report["read_dotenv"] = "FROM_DOTENV" in os.environ
    print(json.dumps(report))


def run():
    sys.addaudithook(audit)
    asyncio.run(main(Path(sys.argv[1])))
