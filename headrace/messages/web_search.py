"""Which service answers an agent's searches."""

from typing import Annotated, Literal

from msgspec import Meta

from headrace.messages.base import Data

Provider = Literal["brave", "tavily", "searxng"]


class WebSearch(Data, frozen=True, forbid_unknown_fields=True):
    """`[web_search]`"""

    provider: Provider | None = None
    """The service to ask. The agent has the `web_search` tool only when this is set."""
    base_url: str | None = None
    """Where the service is. SearXNG needs it, and the others have their own. May hold `${VAR}` references."""
    api_key_env: Annotated[str, Meta(pattern=r"\A[A-Z_][A-Z0-9_]*\Z")] | None = None
    """The name of the host's variable that holds the key. By default, `BRAVE_SEARCH_API_KEY` or `TAVILY_API_KEY`."""
    max_results: Annotated[int, Meta(ge=1, le=20)] = 5
    """The most that one search returns."""
    timeout_secs: Annotated[float, Meta(gt=0, le=300)] = 20
    """For one search, from start to end."""
