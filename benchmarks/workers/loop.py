"""The plain agent loop, and two clients with which it can ask the model."""

import json
import os
from collections.abc import Awaitable, Callable
from typing import Any

import aiohttp

from benchmarks import task

Message = dict[str, Any]
Ask = Callable[[list[Message]], Awaitable[Message]]

_PARAMETERS = {
    "type": "object",
    "properties": {"page": {"type": "integer"}, "size": {"type": "integer"}},
    "required": ["page", "size"],
}
_FUNCTION = {"name": task.fetch.__name__, "description": task.fetch.__doc__, "parameters": _PARAMETERS}
_REQUEST: dict[str, Any] = {"model": task.MODEL, "tools": [{"type": "function", "function": _FUNCTION}]}


async def converse(ask: Ask, fetch: Callable[..., Awaitable[str]], prompt: str) -> str:
    history: list[Message] = [{"role": "system", "content": task.INSTRUCTIONS}, {"role": "user", "content": prompt}]
    while True:
        history.append(reply := await ask(history))
        if "tool_calls" not in reply:
            return str(reply["content"])
        for call in reply["tool_calls"]:
            page = await fetch(**json.loads(call["function"]["arguments"]))
            history.append({"role": "tool", "tool_call_id": call["id"], "content": page})


def over_aiohttp(http: aiohttp.ClientSession) -> Ask:
    url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"

    async def ask(history: list[Message]) -> Message:
        async with http.post(url, json=_REQUEST | {"messages": history}, raise_for_status=True) as response:
            return dict((await response.json())["choices"][0]["message"])

    return ask


def over_openai_sdk() -> Ask:
    from openai import AsyncOpenAI

    completions = AsyncOpenAI().chat.completions

    async def ask(history: list[Any]) -> Message:
        completion = await completions.create(messages=history, **_REQUEST)
        return dict(completion.choices[0].message.to_dict())

    return ask
