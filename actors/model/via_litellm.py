"""The path through litellm, for every provider that does not speak OpenAI chat completions.

litellm smooths over what a stream lacks: it makes up a finish reason and estimates counts. To undo that, this
file relies on a few of its internals, so its version is pinned and tests hold each of them.
"""

import asyncio
import json
import logging
import os
import re
from collections.abc import Callable, Coroutine, Iterator
from contextlib import aclosing
from copy import deepcopy
from functools import cache
from importlib import import_module
from threading import Thread
from types import ModuleType
from typing import TypeVar

import msgspec

from headrace.actors.model.caching import mark_for_cache
from headrace.actors.model.chunks import Chunk, decode_chunk
from headrace.actors.model.errors import AttemptError, ModelError
from headrace.actors.model.reply import BROKEN_OFF, Accumulator
from headrace.actors.model.request import Request
from headrace.actors.model.retries import CONNECT_SECS, is_dropped
from headrace.actors.model.target import Target

T = TypeVar("T")

_ENVIRONMENT = {
    "LITELLM_MODE": "PRODUCTION",  # In any other mode it loads a `.env`.
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
}
_NO_KEY = "none"
"""Given no key at all, litellm sends the provider's usual one."""
_WRAPPING = re.compile(r"litellm\.\w+: |\b\w+(Error|Exception)(:| -) ")


@cache
def _import() -> ModuleType:
    os.environ.update(_ENVIRONMENT)
    # It logs to stdout from its import on, and logs requests and errors as they are, keys included.
    logging.getLogger("LiteLLM").disabled = "LITELLM_LOG" not in os.environ
    litellm = import_module("litellm")
    vars(litellm).update(suppress_debug_info=True, telemetry=False, disable_hf_tokenizer_download=True)
    # It would report these as a normal stop.
    finish_reasons = import_module("litellm.litellm_core_utils.core_helpers")._FINISH_REASON_MAP
    finish_reasons.update(dict.fromkeys(("ERROR", *BROKEN_OFF), "error"))
    return litellm


@cache
def _own_loop() -> asyncio.AbstractEventLoop:
    """litellm blocks its loop: for seconds to import, and at times on a request. That would cost leases."""
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, name="headrace-litellm", daemon=True).start()
    return loop


def _aside(work: Coroutine[None, None, T]) -> asyncio.Future[T]:
    return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, _own_loop()))


async def load() -> None:
    async def work() -> None:
        _import()

    await _aside(work())


async def stream(target: Target, request: Request, reply: Accumulator) -> None:
    chunks: asyncio.Queue[Chunk | None] = asyncio.Queue()
    loop = asyncio.get_running_loop()
    asking = _aside(_ask(target, request, lambda chunk: loop.call_soon_threadsafe(chunks.put_nowait, chunk)))
    asking.add_done_callback(lambda _: chunks.put_nowait(None))
    try:
        while chunk := await chunks.get():
            reply.add(chunk)
        finished, counted = await asking
    finally:
        if not asking.cancel() and not asking.cancelled():
            asking.exception()  # Another error came first, so this one need not be reported.
    if not finished:
        reply.finish_reason = None
    if not counted:
        reply.counts = None


async def _ask(
    target: Target, request: Request, send: Callable[[Chunk], object], *, may_reconnect: bool = True
) -> tuple[bool, bool]:
    """Whether the provider itself sent a finish reason, and whether it sent counts."""
    litellm = _import()
    try:
        async with aclosing(await litellm.acompletion(**_arguments(target, request))) as chunks:
            async for chunk in chunks:
                may_reconnect = False
                send(decode_chunk(json.dumps(chunk.model_dump(exclude_none=True), default=str).encode()))
            if chunks.uses_openai_chat_stream:
                finished = chunks.received_any_finish_reason
            else:
                finished = chunks.received_finish_reason or chunks.intermittent_finish_reason
            return bool(finished), any(getattr(chunk, "usage", None) for chunk in chunks.chunks)
    except AttemptError:
        raise
    except Exception as error:
        if not (may_reconnect and any(map(is_dropped, _causes(error)))):
            raise _failure(target, error) from None
    return await _ask(target, request, send, may_reconnect=False)


def _arguments(target: Target, request: Request) -> dict[str, object]:
    # Anthropic's token has a header of its own, which litellm uses only for one that it finds itself.
    is_token = target.key_env == "ANTHROPIC_AUTH_TOKEN" and not target.endpoint.key_env
    messages = msgspec.json.decode(b"[" + request.messages + b"]")
    mark_for_cache(target, request, messages)
    return {
        **request.settings,
        # Never as arguments, where litellm would take them for its own. It may change what it is given.
        **({"extra_body": deepcopy(request.options)} if request.options else {}),
        "model": target.model,
        "messages": messages,
        "tools": msgspec.json.decode(request.tools) if request.tools else None,
        "stream": True,
        "stream_options": {"include_usage": True},
        "api_base": target.url,
        "api_key": None if is_token else target.key or (_NO_KEY if target.url else None),
        "timeout": import_module("httpx").Timeout(target.endpoint.idle_secs, connect=CONNECT_SECS),
        "num_retries": 0,
        "max_retries": 0,
    }


def _failure(target: Target, error: Exception) -> AttemptError | ModelError:
    """What the server really said lies under several of litellm's errors."""
    httpx = import_module("httpx")
    for cause in _causes(error):
        if isinstance(cause, httpx.HTTPStatusError):
            said = getattr(cause, "message", None) or error
            text = said.decode(errors="replace") if isinstance(said, bytes) else str(said)
            return AttemptError(text, cause.response.status_code, cause.response.headers)
        if isinstance(cause, httpx.ReadTimeout):
            return AttemptError.silent(target.endpoint.idle_secs)
        if isinstance(cause, ModuleNotFoundError):
            fix = "Install it where the model caller runs."
            return ModelError("unknown_model", f"litellm needs the module {cause.name} for {target.model}. {fix}")
    status = getattr(error, "status_code", None)
    return AttemptError(
        _WRAPPING.sub("", str(error).partition("\nTraceback")[0]),
        status if isinstance(status, int) and 400 <= status < 500 else None,  # It calls anything else a 500.
        getattr(error, "litellm_response_headers", None),
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
