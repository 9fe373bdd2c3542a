"""A scripted model behind a real OpenAI-compatible server on loopback."""

import asyncio
import inspect
import json
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager
from typing import Any, Self

from aiohttp import web
from anyio.from_thread import start_blocking_portal

from headrace.messages.models import Endpoint
from headrace.testing.script import Answer, Raw, Reply, Request, Script

NAME = "scripted"
_MAX_REQUEST_BYTES = 256 << 20
_USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}


class ScriptedModel:
    """`with ScriptedModel(script) as model:` serves it from a thread of its own.

    Like a provider, it refuses a conversation in which a tool call has no result.
    """

    def __init__(self, script: Script = ()) -> None:
        self.script = script
        self.requests: list[Request] = []
        self.url = ""
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        portal = self._stack.enter_context(start_blocking_portal())
        self.url = self._stack.enter_context(portal.wrap_async_context_manager(self._serve()))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint(f"openai/{NAME}", url=self.url)

    @property
    def env(self) -> dict[str, str]:
        """The variables that send `--model openai/scripted` here."""
        return {"OPENAI_BASE_URL": self.url, "OPENAI_API_KEY": "scripted-key"}

    @asynccontextmanager
    async def _serve(self) -> AsyncIterator[str]:
        app = web.Application(client_max_size=_MAX_REQUEST_BYTES)
        app.router.add_post("/v1/chat/completions", self._complete)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
        finally:
            await runner.cleanup()

    async def _complete(self, http: web.Request) -> web.StreamResponse:
        request = Request(await http.json(), dict(http.headers))
        self.requests.append(request)
        answer = _refusal(problem) if (problem := _unpaired(request.messages)) else await self._answer(request)
        if isinstance(answer, Raw):
            return web.Response(body=answer.body.encode(), status=answer.status, headers=answer.headers)
        reply = Reply(answer) if isinstance(answer, str) else answer
        calls = [
            {
                "id": f"call_{request.step}_{n}",
                "type": "function",
                "function": {"name": name, "arguments": arguments},
            }
            for n, (name, arguments) in enumerate(reply.calls)
        ]
        finish = reply.finish or ("tool_calls" if calls else "stop")
        head = {"id": f"reply-{len(self.requests)}", "created": 0, "model": request.body["model"]}
        if not request.body.get("stream"):
            message = {"role": "assistant", "content": reply.text} | ({"tool_calls": calls} if calls else {})
            choice = {"index": 0, "message": message, "finish_reason": finish}
            return web.json_response(head | {"object": "chat.completion", "choices": [choice], "usage": _USAGE})

        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(http)
        for pause, chunk in _chunks(reply, calls, finish):
            if pause:
                await asyncio.sleep(pause)
            await response.write(f"data: {json.dumps(head | {'object': 'chat.completion.chunk'} | chunk)}\n\n".encode())
        await response.write_eof(b"data: [DONE]\n\n")
        return response

    async def _answer(self, request: Request) -> Answer:
        if not callable(self.script):
            if request.step < len(self.script):
                return self.script[request.step]
            return _refusal(f"The script has {len(self.script)} replies, and one more was asked for.")
        try:
            answer = self.script(request)
            return await answer if inspect.isawaitable(answer) else answer
        except Exception as error:
            return _refusal(f"The script raised {error!r}.")


def _chunks(reply: Reply, calls: list[Any], finish: str) -> Iterator[tuple[float, dict[str, Any]]]:
    def delta(fields: dict[str, Any], finish: str | None = None) -> dict[str, Any]:
        return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}

    yield 0, delta({"role": "assistant"})
    for piece in re.findall(r"\S+\s*|\s+" if reply.word_secs else r"(?s).{1,4096}", reply.text):
        yield reply.word_secs, delta({"content": piece})
    for index, call in enumerate(calls):
        yield 0, delta({"tool_calls": [call | {"index": index}]})
    yield 0, delta({}, finish)
    yield 0, {"choices": [], "usage": _USAGE}


def _unpaired(messages: list[dict[str, Any]]) -> str | None:
    awaited: list[str] = []
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in awaited:
                return f"The result for {message['tool_call_id']} follows no call."
            awaited.remove(message["tool_call_id"])
        elif awaited:
            break
        else:
            awaited = [call["id"] for call in message.get("tool_calls") or ()]
    return f"The call {awaited[0]} has no result." if awaited else None


def _refusal(message: str) -> Raw:
    return Raw(json.dumps({"error": {"message": message}}), 400, {"Content-Type": "application/json"})
