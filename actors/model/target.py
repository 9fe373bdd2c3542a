"""From an agent's configuration and this host's environment to the model that is asked."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import lru_cache

from yarl import URL

from headrace.actors.model import providers, tables
from headrace.actors.model.errors import ModelError
from headrace.messages.config import Config
from headrace.messages.models import Endpoint


@dataclass(frozen=True, slots=True)
class Target:
    endpoint: Endpoint
    provider: str
    name: str
    url: str | None
    """None leaves it to litellm."""
    key_env: str | None
    key: str | None = field(repr=False)

    @property
    def model(self) -> str:
        return self.endpoint.model

    @property
    def account(self) -> tuple[str | None, ...]:
        """Calls that agree in this share the model's limits."""
        return self.model, self.url, self.endpoint.key_env

    @property
    def direct(self) -> bool:
        """Whether it speaks OpenAI chat completions, and so needs no litellm."""
        if self.provider != "openai" or self.name.startswith("responses/"):
            return False
        return not (self.at_openai and _needs_responses_api(self.name))

    @property
    def at_openai(self) -> bool:
        return bool(self.url and _is_openai(self.url))

    @property
    def context_tokens(self) -> int | None:
        """At another address than its provider's, a name says nothing of the size."""
        if self.endpoint.context_tokens or (self.url and not self.at_openai):
            return self.endpoint.context_tokens
        return tables.listing(self.provider, self.name.removeprefix("responses/")).context_tokens

    def __str__(self) -> str:
        return f"{self.model} at {URL(self.url).with_query(None)}" if self.url else self.model


def full_name(config: Config, model: str | None = None) -> str:
    """`provider/name`, also for the name of an endpoint."""
    chosen = model or config.model or _default_model()
    return (config.models.get(chosen) or Endpoint(chosen)).model


def provider_of(config: Config, model: str | None = None) -> str:
    return full_name(config, model).partition("/")[0]


def resolve(config: Config, model: str | None = None) -> Target:
    """`model` stands in for the agent's own."""
    chosen = model or config.model or _default_model()
    endpoint = config.models.get(chosen) or Endpoint(chosen)
    provider, _, name = endpoint.model.partition("/")
    if not (provider and name):
        raise _malformed(endpoint.model, () if chosen in config.models else config.models)
    if provider not in providers.KEY_VARIABLES and provider not in tables.provider_names():
        raise _unknown_provider(provider, name)

    url, url_source = endpoint.url, f"The `url` of [models.{chosen}]"
    if url and provider.startswith(providers.HOST_IDENTITY):
        raise ModelError(
            "unknown_model",
            f"[models.{chosen}] cannot have a `url`: {provider} would send this host's own credentials there. "
            "Remove it, and set the provider's address in this host's environment.",
        )
    if not url and provider == "openai":
        url_source = _first_set(providers.OPENAI_URL_VARIABLES) or ""
        url = _value(url_source) if url_source else providers.OPENAI_URL
    if url and not _is_plain_url(url):
        raise ModelError(
            "unknown_model",
            f"{url_source} is not an http or https URL without a user and password. "
            "Write it like http://localhost:8080/v1.",
        )
    url = url and url.rstrip("/")
    key_env = _key_variable(endpoint, provider, url)
    return Target(endpoint, provider, name, url, key_env, _key(key_env) if key_env else None)


def check_key_is_granted(config: Config, model: str | None, own: Iterable[Endpoint]) -> None:
    """Whoever publishes a revision could otherwise have any of this host's variables sent anywhere."""
    chosen = model or config.model or ""
    endpoint = config.models.get(chosen)
    if endpoint and endpoint.key_env and _destination(endpoint) not in map(_destination, own):
        raise ModelError(
            "missing_credentials",
            f"[models.{chosen}] would send {endpoint.key_env} to {endpoint.url or endpoint.model}, and the model "
            "caller's own settings do not. Start it again with --agent and this agent's folder, "
            "or put the endpoint in its global settings.",
        )


def _destination(endpoint: Endpoint) -> tuple[str | None, ...]:
    return endpoint.key_env, endpoint.model.partition("/")[0], endpoint.url and endpoint.url.rstrip("/")


def _default_model() -> str:
    for provider, name in providers.DEFAULT_MODELS.items():
        if _first_set(providers.KEY_VARIABLES[provider]):
            return f"{provider}/{name}"
    variables = ", ".join(providers.KEY_VARIABLES[provider][0] for provider in providers.DEFAULT_MODELS)
    raise ModelError(
        "no_model",
        f"No model is named and no provider's key is set. Set one of {variables}. "
        "For a server of your own, set OPENAI_BASE_URL and pass --model openai/NAME.",
    )


def _key_variable(endpoint: Endpoint, provider: str, url: str | None) -> str | None:
    if endpoint.key_env:
        variables: tuple[str, ...] = (endpoint.key_env,)
    elif endpoint.url or provider not in providers.KEY_VARIABLES:
        return None
    else:
        variables = providers.KEY_VARIABLES[provider]
    found = _first_set(variables)
    # A server that OPENAI_BASE_URL names may want no key.
    if found or (not endpoint.key_env and url not in (None, providers.OPENAI_URL)):
        return found
    raise ModelError(
        "missing_credentials",
        f"{endpoint.model} needs a key, and {variables[0]} is not set. Set it where the model caller runs.",
    )


def _key(variable: str) -> str:
    key = _value(variable)
    if not (key.isascii() and key.isprintable()):
        raise ModelError("invalid_credentials", f"{variable} holds a character that no key has. Copy the key again.")
    return key


def _value(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def _first_set(variables: Iterable[str]) -> str | None:
    return next(filter(_value, variables), None)


@lru_cache(256)
def _is_openai(url: str) -> bool:
    return f".{URL(url).host}".endswith(".api.openai.com")


@lru_cache(256)
def _needs_responses_api(name: str) -> bool:
    """OpenAI itself serves some models only there, and from GPT-5.6 on takes tools only there."""
    version = re.match(r"gpt-(\d)(?:\.(\d+))?(?!\d)", name)
    is_recent = version and (int(version[1]), int(version[2] or 0)) >= (5, 6)
    return bool(is_recent) or tables.listing("openai", name).needs_responses_api


@lru_cache(256)
def _is_plain_url(text: str) -> bool:
    try:
        url = URL(text)
        return url.scheme in ("http", "https") and bool(url.host and url.port) and not (url.user or url.password)
    except ValueError:
        return False


def _malformed(model: str, endpoints: Iterable[str]) -> ModelError:
    listed = [f"{provider}/{model}" for provider in providers.KEY_VARIABLES if tables.listing(provider, model).costs]
    guesses = get_close_matches(model, list(endpoints), 1) or listed
    fix = f"Did you mean {guesses[0]}?" if guesses else "Write it like openai/NAME, or add [models.NAME]."
    return ModelError(
        "unknown_model", f"The model {model!r} is neither provider/name nor an endpoint in headrace.toml. {fix}"
    )


def _unknown_provider(provider: str, name: str) -> ModelError:
    guesses = get_close_matches(provider.lower(), sorted(tables.provider_names()), 1, 0.75)
    fix = (
        f"Did you mean {guesses[0]}/{name}?"
        if guesses
        else f"Use one that litellm knows, such as {', '.join(providers.DEFAULT_MODELS)}. "
        f"For a server of your own, set OPENAI_BASE_URL and use openai/{provider}/{name}."
    )
    return ModelError("unknown_model", f"There is no provider {provider!r}. {fix}")
