"""A server on loopback that answers as told, and streams in the shapes of several providers."""

import json
import time
from dataclasses import dataclass

from aiohttp import web

from headrace.testing import Raw

USAGE = {"prompt_tokens": 1000, "completion_tokens": 100}


@dataclass
class Seen:
    path: str
    headers: dict
    body: dict
    at: float
    peer: tuple


class Provider:
    """Each answer is a `Raw` or a request handler. The last one is repeated."""

    def __init__(self):
        self.answers = []
        self.seen = []

    def answer(self, *answers):
        self.answers = list(answers)

    async def __aenter__(self):
        app = web.Application(client_max_size=1 << 26)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.origin = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self.url = f"{self.origin}/v1"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _handle(self, request):
        if request.path.endswith("/api/show"):
            return web.json_response({})  # litellm asks Ollama for this, and blocks its loop meanwhile.
        peer = request.transport.get_extra_info("peername")
        self.seen.append(Seen(request.raw_path, dict(request.headers), await request.json(), time.monotonic(), peer))
        answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
        return self.response(answer) if isinstance(answer, Raw) else await answer(request)

    @staticmethod
    def response(raw):
        return web.Response(body=raw.body.encode(), status=raw.status, headers=raw.headers)


async def begin(request, raw):
    response = web.StreamResponse(headers=raw.headers)
    await response.prepare(request)
    await response.write(raw.body.encode())
    return response


def refusal(status, message, headers=(), **fields):
    body = json.dumps({"error": {"message": message, **fields}})
    return Raw(body, status, {"Content-Type": "application/json", **dict(headers)})


def events(*payloads, end=""):
    return Raw("".join(f"data: {json.dumps(payload)}\n\n" for payload in payloads) + end)


def chunk(delta=None, finish=None, **fields):
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
    return {"id": "r1", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": choices, **fields}


def fragment(arguments, name=None, **fields):
    function = {"arguments": arguments} | ({"name": name} if name else {})
    return {"tool_calls": [{"type": "function", "function": function, **fields}]}


def openai(*deltas, finish="stop", usage=USAGE):
    """With no `finish`, the stream just ends."""
    chunks = [chunk({"content": delta} if isinstance(delta, str) else delta) for delta in deltas]
    if not finish:
        return events(*chunks)
    counted = (
        [chunk(usage=usage | {"total_tokens": usage["prompt_tokens"] + usage["completion_tokens"]})] if usage else []
    )
    return events(*chunks, chunk({}, finish), *counted, end="data: [DONE]\n\n")


def anthropic(*blocks, stop="end_turn", usage=(), container=None):
    """Each block is text, or a whole content block, where a tool's `input` is text."""
    counts = {"input_tokens": 1000, "output_tokens": 1, **dict(usage)}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": counts}
    stream = [{"type": "message_start", "message": message}]
    for index, block in enumerate(blocks):
        start, deltas = _anthropic_block({"type": "text", "text": block} if isinstance(block, str) else block)
        stream.append({"type": "content_block_start", "index": index, "content_block": start})
        stream += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        stream.append({"type": "content_block_stop", "index": index})
    if stop:
        delta = {"stop_reason": stop} | ({"container": {"id": container}} if container else {})
        stream.append({"type": "message_delta", "delta": delta, "usage": {"output_tokens": 100}})
        stream.append({"type": "message_stop"})
    return Raw("".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in stream))


def _anthropic_block(block):
    def halves(kind, field, text):
        return [{"type": kind, field: half} for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]

    match block["type"]:
        case "text":
            return block | {"text": ""}, halves("text_delta", "text", block["text"])
        case "tool_use" | "server_tool_use":
            return block | {"input": {}}, halves("input_json_delta", "partial_json", block["input"])
        case "thinking":
            signature = {"type": "signature_delta", "signature": block["signature"]}
            deltas = [*halves("thinking_delta", "thinking", block["thinking"]), signature]
            return {"type": "thinking", "thinking": "", "signature": ""}, deltas
    return block, []


def tool_use(arguments, name="add", id="toolu_1"):
    return {"type": "tool_use", "id": id, "name": name, "input": arguments}


def gemini(*parts, finish="STOP"):
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    stream = [{"candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}}]} for part in parts]
    if finish:
        stream[-1]["candidates"][0]["finishReason"] = finish
        stream[-1]["usageMetadata"] = {"promptTokenCount": 1000, "candidatesTokenCount": 100, "totalTokenCount": 1100}
    return events(*stream)


def ollama(text, done=True):
    lines = [{"model": "m", "message": {"role": "assistant", "content": text}, "done": False}]
    if done:
        counts = {"prompt_eval_count": 1000, "eval_count": 100}
        lines.append(lines[0] | {"message": {"role": "assistant", "content": ""}, "done": True, **counts})
    return Raw("".join(f"{json.dumps(line)}\n" for line in lines), 200, {"Content-Type": "application/x-ndjson"})


def responses(*items):
    """OpenAI's Responses API."""
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "status": "in_progress", "output": []}
    stream = [{"type": "response.created", "response": head}]
    for index, item in enumerate(items):
        at = {"output_index": index}
        is_call = item["type"] == "function_call"
        stream.append(
            {"type": "response.output_item.added", "item": item | {"arguments": ""} if is_call else item} | at
        )
        if is_call:
            delta = {"item_id": item["id"], "delta": item["arguments"]}
            stream.append({"type": "response.function_call_arguments.delta"} | delta | at)
        stream.append({"type": "response.output_item.done", "item": item} | at)
    usage = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}
    whole = head | {"status": "completed", "output": items, "usage": usage}
    return events(*stream, {"type": "response.completed", "response": whole})
