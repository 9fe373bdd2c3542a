"""The `[models]` section of `headrace.toml`."""

from typing import Annotated

from msgspec import Meta

from headrace.messages.base import Data

Price = Annotated[float, Meta(ge=0)]
Variable = Annotated[str, Meta(pattern=r"\A[A-Z_][A-Z0-9_]*\Z")]
"""Capitals only, so that a key pasted in place of its variable's name is refused and never stored."""


class Endpoint(Data, frozen=True, forbid_unknown_fields=True):
    """`[models.NAME]`: a model with its own address, key and price."""

    model: str
    """`provider/name`"""
    url: str | None = None
    """The base URL. Unset, the provider's."""
    key_env: Variable | None = None
    """The variable that holds the key. Without it, an endpoint that has a `url` is sent no key."""
    input_price: Price | None = None
    """US dollars for a million tokens, like `output_price` and `cached_price`."""
    output_price: Price | None = None
    """For a million tokens of output."""
    cached_price: Price | None = None
    """For a million tokens of input from the provider's cache."""
    context_tokens: Annotated[int, Meta(gt=0)] | None = None
    """The size of the context."""
    max_retries: Annotated[int, Meta(ge=0, le=100)] = 6
    """Attempts after the first. A 429 spends none."""
    max_concurrent: Annotated[int, Meta(gt=0, le=10_000)] | None = None
    """Requests in progress, across all workers, like `requests_per_minute`."""
    requests_per_minute: Annotated[float, Meta(ge=0.01, le=1e6)] | None = None
    """Requests started, across all workers."""
    throttled_secs: Annotated[float, Meta(gt=0, le=86_400)] | None = None
    """How long a call waits while the model answers nothing but 429."""
    idle_secs: Annotated[float, Meta(gt=0, le=3600)] = 300
    """How long the server may be silent, before a reply or within one."""
