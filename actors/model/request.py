"""One request for one model, as both paths take it, and the settings that go into it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from headrace.actors.model.chunks import Opaque
from headrace.actors.model.errors import ModelError
from headrace.actors.model.target import Target
from headrace.messages.behaviour import Generation
from headrace.messages.revision import Plan
from headrace.run.tools import active_tools

# Names are compared in lower case and without separators, since providers spell them in several ways.
_RESERVED = re.compile(
    # Which model answers, and in what form.
    r"models?|model(id|list|name)|deployment(id)?|.*fallback.*|stream(options)?|n|background"
    # What it reads, which could also be another conversation that the provider has stored.
    r"|messages|system(instruction)?|instructions|input|prompt|contents|chathistory|preamble|(chat)?template"
    r"|previousresponseid|conversation|cachedcontent|container"
    # What it can call.
    r"|tools|tool(choice|config)|functions|functioncall|mcpservers|plugins|websearchoptions|searchparameters|datasources"
    # What a gateway, or litellm itself, would take for an address, a key, a header or a setting.
    r"|(api|aws|azure|vertex|litellm|mock|extra|ssl|custom|client).*|.*(url|headers?|endpoint|callbacks?|secret|retries)"
    r"|authorization|key|token|timeout|proxy|userconfig|(additional)?dropparams|allowedopenaiparams"
)
_MAX_TOKENS = re.compile(r"max(completion|output|new)?tokens|n(um)?predict")


@dataclass(frozen=True, slots=True)
class Request:
    messages: bytes | bytearray
    """The elements of the JSON array, without its brackets."""
    tools: bytes = b""
    settings: Opaque = field(default_factory=dict)
    """Under OpenAI's names, which litellm translates."""
    options: Mapping[str, object] = field(default_factory=dict)
    """Further fields for the body, which nothing translates."""
    stable_chars: int = 0
    """How much of the system message is the same in every run."""
    cache_ends: Sequence[int] = ()
    """The messages after which a later request is likely to differ."""


def offered_tools(plan: Plan, generation: Generation) -> tuple[str, ...]:
    narrowed = plan.behaviour.active_tools is not None or generation.active_tools is not None
    names = active_tools(plan, generation) if narrowed else tuple(plan.routes)
    if generation.tool_order is None:
        return names
    return tuple(dict.fromkeys((*(name for name in generation.tool_order if name in names), *sorted(names))))


def settings_for(target: Target, generation: Generation, tools: tuple[str, ...]) -> Opaque:
    settings: Opaque = {}
    choice = generation.tool_choice
    if choice in ("auto", "none", "required") and tools:
        settings["tool_choice"] = choice
    elif choice in tools:
        settings["tool_choice"] = {"type": "function", "function": {"name": choice}}
    elif choice not in (None, "auto", "none"):
        raise ModelError(
            "invalid_options", f"`tool_choice` is {choice!r}, and `active_tools` leaves no such tool. Change one."
        )
    if generation.temperature is not None:
        settings["temperature"] = generation.temperature
    if generation.max_tokens:
        # OpenAI refuses the old name for its newer models, and other servers may know only that one.
        settings["max_completion_tokens" if target.at_openai else "max_tokens"] = generation.max_tokens
    return settings


def checked_options(generation: Generation) -> Mapping[str, object]:
    """The sender of a task can set these, so they may add to the body and never replace any of it."""
    options = generation.provider_options or {}
    for name in options:
        plain = re.sub(r"[\W_]", "", name.casefold())
        if _RESERVED.fullmatch(plain):
            raise ModelError(
                "invalid_options",
                f"`provider_options` cannot set {name[:100]!r}. It adds fields to the request's body, and cannot "
                "choose the model, messages, tools, stream, address, key or headers. Remove it.",
            )
        for option, same in (("temperature", plain == "temperature"), ("max_tokens", _MAX_TOKENS.fullmatch(plain))):
            if same and getattr(generation, option) is not None:
                raise ModelError("invalid_options", f"`provider_options` sets {name!r} beside `{option}`. Remove one.")
    return options
