"""The tables that come with litellm, read as files: importing it takes seconds."""

from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

import msgspec

_UNDOCUMENTED = ("vertex_ai_beta", "sagemaker_nova", "databricks_agent")

_names = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Listing(msgspec.Struct, frozen=True):
    """What the table knows of one model."""

    costs: dict[str, float] = {}
    """US dollars for one token, under litellm's names."""
    needs_responses_api: bool = False
    context_tokens: int | None = None
    caches: bool = False


def _read(path: str) -> dict[str, msgspec.Raw]:
    spec = find_spec("litellm")
    assert spec and spec.origin
    return _names((Path(spec.origin).parent / path).read_bytes())


@cache
def provider_names() -> frozenset[str]:
    documented = _names(_read("provider_endpoints_support_backup.json")["providers"])
    return frozenset((*documented, *_read("llms/openai_like/providers.json"), *_UNDOCUMENTED))


@lru_cache(256)
def listing(provider: str, name: str) -> Listing:
    table = _read("model_prices_and_context_window_backup.json")
    for key in (f"{provider}/{name}", name):
        if key not in table:
            continue
        row = msgspec.json.decode(table[key])
        if row.get("alias_of") in table:
            row = msgspec.json.decode(table[row["alias_of"]])
        # A bare name may be listed at another provider's price.
        if key != name or str(row.get("litellm_provider")).startswith(provider):
            costs = {field: cost for field, cost in row.items() if "cost" in field and isinstance(cost, int | float)}
            tokens = int(size) if isinstance(size := row.get("max_input_tokens"), int | float) else None
            return Listing(costs, row.get("mode") == "responses", tokens, bool(row.get("supports_prompt_caching")))
    return Listing()
