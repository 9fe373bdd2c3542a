"""Prompt caching for Anthropic's models, which cache only up to a mark. The others find the prefix themselves."""

from headrace.actors.model import tables
from headrace.actors.model.chunks import Opaque
from headrace.actors.model.request import Request
from headrace.actors.model.target import Target

_MAX_MARKS = 4
_MARK = {"cache_control": {"type": "ephemeral"}}


def mark_for_cache(target: Target, request: Request, messages: list[Opaque]) -> None:
    if not _takes_marks(target) or "cache_control" in request.options:
        return
    if request.stable_chars:
        system = messages[0]["content"]
        stable, rest = system[: request.stable_chars], system[request.stable_chars :]
        messages[0]["content"] = [_text(stable) | _MARK, *([_text(rest)] if rest else ())]
    for position in request.cache_ends[1 - _MAX_MARKS :]:
        message = messages[position]
        if message["role"] == "tool":
            message |= _MARK
        elif content := message["content"]:
            message["content"] = [_text(content)] if isinstance(content, str) else content
            if message["content"][-1]["type"] in ("text", "image_url", "file"):
                message["content"][-1] |= _MARK


def _takes_marks(target: Target) -> bool:
    if target.provider == "anthropic":
        return True
    return "claude" in target.name and (
        target.provider == "openrouter" or tables.listing(target.provider, target.name).caches
    )


def _text(text: str) -> Opaque:
    return {"type": "text", "text": text}
