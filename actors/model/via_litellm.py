"""The path through litellm, for every provider that does not speak OpenAI chat completions."""

import asyncio
import json
import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import msgspec

from headrace.actors.model.chunks import decode_chunk
from headrace.actors.model.errors import AttemptError, ModelError
from headrace.actors.model.prompt import Prompt
from headrace.actors.model.reply import Accumulator
from headrace.actors.model.retries import CONNECT_SECS
from headrace.actors.model.target import Target

_ENVIRONMENT = {
    "LITELLM_MODE": "PRODUCTION",  # In any other mode it loads a `.env`.
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
}
_NO_KEY = "none"
"""Given no key at all, litellm sends the provider's usual one."""


@cache
def _import() -> ModuleType:
    os.environ.update(_ENVIRONMENT)
    litellm = import_module("litellm")
    vars(litellm).update(suppress_debug_info=True, telemetry=False, disable_hf_tokenizer_download=True)
    # It logs requests and errors as they are, keys included.
    logging.getLogger("LiteLLM").disabled = "LITELLM_LOG" not in os.environ
    return litellm


class ViaLitellm:
    def __init__(self) -> None:
        self._loading: asyncio.Future[ModuleType] | None = None

    async def load(self) -> ModuleType:
        """In a thread, so that the process keeps its leases meanwhile."""
        self._loading = self._loading or asyncio.ensure_future(asyncio.to_thread(_import))
        return await asyncio.shield(self._loading)

    async def stream(self, target: Target, prompt: Prompt, reply: Accumulator) -> None:
        litellm = await self.load()
        stream = None
        try:
            stream = await litellm.acompletion(**_request(target, prompt))
            async for chunk in stream:
                reply.add(decode_chunk(json.dumps(chunk.model_dump(exclude_none=True), default=str).encode()))
        except (AttemptError, ModelError):
            raise
        except Exception as error:
            raise _failure(error) from None
        finally:
            if stream is not None:
                with suppress(Exception):
                    await stream.aclose()
        # litellm makes up a finish reason for a stream that had none.
        if not (stream.received_finish_reason or stream.intermittent_finish_reason):
            reply.finish_reason = None


def _request(target: Target, prompt: Prompt) -> dict[str, object]:
    return {
        "model": target.model,
        "messages": msgspec.json.decode(b"[" + prompt.messages + b"]"),
        "tools": msgspec.json.decode(prompt.tools) if prompt.tools else None,
        "stream": True,
        "stream_options": {"include_usage": True},
        "api_base": target.url,
        "api_key": target.key or (_NO_KEY if target.url else None),
        "timeout": import_module("httpx").Timeout(target.endpoint.idle_secs, connect=CONNECT_SECS),
        "num_retries": 0,
        "max_retries": 0,
    }


def _failure(error: Any) -> AttemptError:
    headers: Mapping[str, str] = getattr(error, "litellm_response_headers", None) or {}
    return AttemptError(str(error), getattr(error, "status_code", None), headers)
