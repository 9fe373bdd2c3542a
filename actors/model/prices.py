"""What a reply cost. What is not known is never counted as nothing."""

import re
from dataclasses import dataclass
from functools import lru_cache

from headrace.actors.model import tables
from headrace.actors.model.chunks import Counts, InputDetails
from headrace.actors.model.target import Target
from headrace.messages.models import Endpoint
from headrace.messages.wire import Usage


@dataclass(frozen=True, slots=True)
class _Rates:
    """US dollars for one token of a request with more than `above_tokens` of input."""

    above_tokens: int
    input: float
    output: float
    cache_read: float
    cache_write: float


def usage_of(target: Target, counts: Counts | None) -> Usage:
    # No request is empty, so a count of zero is a server's way to give none.
    if counts is None or not counts.prompt_tokens:
        return Usage(cost_usd=None)
    details = counts.prompt_tokens_details or InputDetails()
    tokens, output = max(counts.prompt_tokens, 0), max(counts.completion_tokens or 0, 0)
    read = min(max(details.cached_tokens or 0, 0), tokens)
    written = min(max(counts.cache_creation_input_tokens or details.cache_write_tokens or 0, 0), tokens - read)
    billed = counts.cost if target.provider == "openrouter" and target.endpoint.input_price is None else None
    if isinstance(billed, float) and billed > 0:
        return Usage(tokens, output, read, billed)
    rates = next((rates for rates in _tiers(target.endpoint) if tokens > rates.above_tokens), None)
    if rates is None or counts.completion_tokens is None:
        return Usage(tokens, output, read, None)
    fresh = tokens - read - written
    cost = fresh * rates.input + read * rates.cache_read + written * rates.cache_write + output * rates.output
    return Usage(tokens, output, read, cost)


def is_known(target: Target) -> bool:
    return any(rates.above_tokens == 0 for rates in _tiers(target.endpoint))


def estimate(target: Target, sent_bytes: int, received_bytes: int) -> float:
    """For a reply that came without counts, at a known price. Prose has more bytes to a token than this takes."""
    return usage_of(target, Counts(sent_bytes // 3 + 1, received_bytes // 3)).cost_usd or 0


@lru_cache(256)
def _tiers(endpoint: Endpoint) -> tuple[_Rates, ...]:
    """The dearest first. An endpoint's own input price replaces all the listed ones for input."""
    provider, _, name = endpoint.model.partition("/")
    listed = {}
    if endpoint.input_price is None or endpoint.output_price is None:
        listed = tables.listing(provider, name.removeprefix("responses/")).costs
    steps = [re.fullmatch(r"input_cost_per_token_above_(\d+)k_tokens", field) for field in listed]

    def rate(own: float | None, field: str, thousands: int) -> float | None:
        return listed.get(f"{field}_above_{thousands}k_tokens", listed.get(field)) if own is None else own / 1e6

    tiers = []
    for thousands in sorted({0, *(int(step[1]) for step in steps if step)}, reverse=True):
        fresh = rate(endpoint.input_price, "input_cost_per_token", thousands)
        output = rate(endpoint.output_price, "output_cost_per_token", thousands)
        cached = endpoint.input_price if endpoint.cached_price is None else endpoint.cached_price
        read = rate(cached, "cache_read_input_token_cost", thousands)
        write = rate(endpoint.input_price, "cache_creation_input_token_cost", thousands)
        if fresh is not None and output is not None:
            tiers.append(_Rates(thousands * 1000, fresh, output, fresh if read is None else read, write or fresh))
    return tuple(tiers)
