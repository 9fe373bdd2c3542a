"""The model that all systems call: an OpenAI-compatible server that answers at once. It prints its port.

`headrace.testing` has a scripted model too, but that one keeps and checks every request, and here its cost would be
part of every system's time.
"""

import socket
from typing import Any

import msgspec
import uvloop
from aiohttp import web

from benchmarks import task

_MAX_REQUEST_BYTES = 256 << 20
_USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}


class Message(msgspec.Struct):
    role: str
    content: msgspec.Raw = msgspec.Raw(b"null")

    @property
    def text(self) -> str:
        return msgspec.json.decode(self.content, type=str)


class Request(msgspec.Struct):
    messages: list[Message]
    stream: bool = False


def reply_to(messages: list[Message]) -> dict[str, Any]:
    """One tool call a step. The last reply counts what the tool returned, so a lost result spoils the answer."""
    steps, size = task.parse_prompt(next(message for message in messages if message.role == "user").text)
    pages = [message for message in messages if message.role == "tool"]
    if len(pages) >= steps:
        return {"role": "assistant", "content": task.answer(len(pages), sum(len(page.text) for page in pages))}
    function = {"name": task.fetch.__name__, "arguments": f'{{"page":{len(pages)},"size":{size}}}'}
    call = {"id": f"call_{len(pages)}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


class Model:
    def __init__(self) -> None:
        self._calls = 0

    async def calls(self, _: web.Request) -> web.Response:
        return web.json_response(self._calls)

    async def complete(self, http: web.Request) -> web.Response:
        request = msgspec.json.decode(await http.read(), type=Request)
        self._calls += 1
        reply = reply_to(request.messages)
        end = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in reply else "stop"}
        head = {"id": f"reply-{self._calls}", "created": 0, "model": task.MODEL}
        if not request.stream:
            whole = head | {"object": "chat.completion", "choices": [end | {"message": reply}], "usage": _USAGE}
            return web.Response(body=msgspec.json.encode(whole), content_type="application/json")

        for index, call in enumerate(reply.get("tool_calls", ())):
            call["index"] = index
        head["object"] = "chat.completion.chunk"
        chunks = (
            head | {"choices": [end | {"delta": reply, "finish_reason": None}]},
            head | {"choices": [end | {"delta": {}}]},
            head | {"choices": [], "usage": _USAGE},
        )
        events = b"".join(b"data: " + data + b"\n\n" for data in (*map(msgspec.json.encode, chunks), b"[DONE]"))
        return web.Response(body=events, content_type="text/event-stream")


def main() -> None:
    model = Model()
    app = web.Application(client_max_size=_MAX_REQUEST_BYTES)
    app.router.add_post("/v1/chat/completions", model.complete)
    app.router.add_get("/calls", model.calls)
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, access_log=None, print=None, loop=uvloop.new_event_loop())


if __name__ == "__main__":
    main()
