"""A streamed reply in the shape of OpenAI chat completions, which is also what litellm turns others into."""

import json
import re
from typing import Any

import msgspec
from msgspec import Struct

from headrace.actors.model.errors import AttemptError

Opaque = dict[str, Any]
"""The provider's own data, which is stored and sent back unread."""


class Function(Struct, frozen=True):
    name: str | None = None
    arguments: str | Opaque | None = None


class CallFragment(Struct, frozen=True):
    index: int | None = None
    id: str | None = None
    function: Function | None = None
    provider_specific_fields: Opaque | None = None
    extra_content: Opaque | None = None


class Extras(Struct, frozen=True):
    """What litellm has no other place for."""

    thought_signatures: list[str] | None = None
    native_finish_reason: str | None = None
    server_tool_calls: list[CallFragment] | None = None
    tool_results: list[Opaque] | None = None
    container: Opaque | None = None
    stop_reason: str | int | None = None


class Delta(Struct, frozen=True):
    content: str | None = None
    refusal: str | None = None
    tool_calls: list[CallFragment] | None = None
    reasoning_content: str | None = None
    thinking_blocks: list[Opaque] | None = None
    reasoning_details: list[Opaque] | None = None
    reasoning_items: list[Opaque] | None = None
    provider_specific_fields: Extras | None = None


class Choice(Struct, frozen=True):
    delta: Delta | None = None
    message: Delta | None = None
    """From a server that does not stream."""
    finish_reason: str | None = None
    provider_specific_fields: Extras | None = None


class InputDetails(Struct, frozen=True):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class Counts(Struct, frozen=True):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: InputDetails | None = None
    cache_creation_input_tokens: int | None = None
    cost: float | Opaque | None = None
    """From OpenRouter, in US dollars. Other servers mean other things by it."""


class Chunk(Struct, frozen=True):
    choices: list[Choice] | None = None
    usage: Counts | None = None
    error: Opaque | str | None = None


_decode = msgspec.json.Decoder(Chunk).decode


def decode_chunk(data: bytes) -> Chunk:
    try:
        try:
            return _decode(data)
        except (msgspec.DecodeError, UnicodeError):
            # Half a character is no reason to pay for the whole reply again.
            text = json.dumps(json.loads(data.decode(errors="replace")), ensure_ascii=False)
            return _decode(re.sub("[\ud800-\udfff]", "\ufffd", text))
    except (ValueError, RecursionError) as error:
        raise AttemptError(f"the reply is not in the format of chat completions ({error})") from None
