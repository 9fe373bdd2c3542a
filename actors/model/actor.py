"""The model caller: turns a run's history into one request, and stores the reply."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import msgspec

from headrace.actors.calls import Job, open_worker
from headrace.actors.site import Site
from headrace.messages.entries import Closed, Outcome, Replied, Submitted, ToolCall

_WINDOW = 512


@asynccontextmanager
async def start(site: Site) -> AsyncIterator[None]:
    async def perform(job: Job) -> Outcome:
        cached = site.runs.get(job.run)
        if job.order.call not in cached.run.calls:
            await site.runs.catch_up(cached)
        run = cached.run
        if job.order.call not in run.calls or run.turn is None:
            return Closed(job.order.call)  # The lane has moved on, so this is never stored.
        revision = await site.deployment.index.revision(run.turn.task.plan.revision)
        endpoint = revision.config.models[str(revision.config.model)]
        messages: list[dict[str, Any]] = [{"role": "system", "content": revision.instructions}]
        for item in run.history:
            if isinstance(item, Submitted):
                messages.append({"role": "user", "content": item.text})
                continue
            calls = [
                {
                    "id": c.provider_id,
                    "type": "function",
                    "function": {"name": c.name, "arguments": c.arguments},
                }
                for c in item.reply.tool_calls
            ]
            messages.append({"role": "assistant", "content": item.reply.text, "tool_calls": calls})
            for call, result in zip(calls, item.results, strict=True):
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result.text})
        body = msgspec.json.encode({"model": endpoint.model.partition("/")[2], "messages": messages})
        async with http.post(f"{endpoint.url}/chat/completions", data=body) as response:
            message = (await response.json())["choices"][0]["message"]
        made = [
            ToolCall(c["function"]["name"], c["function"]["arguments"], c["id"]) for c in message.get("tool_calls", ())
        ]
        return Replied(job.order.call, endpoint.model, message["content"] or "", tuple(made))

    async with aiohttp.ClientSession() as http, open_worker(site, "model", perform) as worker:
        await worker.take("*", window=_WINDOW)
        yield
