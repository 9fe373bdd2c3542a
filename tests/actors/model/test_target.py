import msgspec
import pytest

from headrace.actors.model import check_model, providers, tables
from headrace.actors.model.chunks import Counts
from headrace.actors.model.errors import ModelError
from headrace.actors.model.prices import usage_of
from headrace.actors.model.target import resolve
from headrace.errors import SetupError
from headrace.messages.config import Config
from headrace.messages.models import Endpoint

URL = "http://127.0.0.1:9/v1"


def named(model, **fields):
    return Config(model="mine", models={"mine": Endpoint(model, **fields)})


@pytest.mark.parametrize("provider", providers.DEFAULT_MODELS)
def test_with_no_model_named_a_key_decides(provider, monkeypatch):
    monkeypatch.setenv(providers.KEY_VARIABLES[provider][0], "key")
    name = providers.DEFAULT_MODELS[provider]
    assert check_model(Config()) == f"{provider}/{name}"
    # OpenRouter's models are not in the table: it sends each reply's cost.
    assert provider == "openrouter" or tables.listing(provider, name).costs["input_cost_per_token"] > 0


def test_an_empty_key_is_no_key(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", " ")
    monkeypatch.setenv("GEMINI_API_KEY", "key")
    assert check_model(Config()).startswith("gemini/")


@pytest.mark.parametrize(
    ("config", "reason", "advice"),
    [
        (Config(), "no_model", "Set one of ANTHROPIC_API_KEY, OPENAI_API_KEY"),
        (Config(model="gpt-5.4"), "unknown_model", "Did you mean openai/gpt-5.4?"),
        (Config(model="claude-sonnet-4-6"), "unknown_model", "Did you mean anthropic/claude-sonnet-4-6?"),
        (Config(model="locl", models={"local": Endpoint("openai/m")}), "unknown_model", "Did you mean local?"),
        (Config(model="openai/"), "unknown_model", "like openai/NAME"),
        (Config(model="antropic/claude"), "unknown_model", "Did you mean anthropic/claude?"),
        (Config(model="Qwen/Qwen3"), "unknown_model", "openai/Qwen/Qwen3"),
        (Config(model="openai/m"), "missing_credentials", "OPENAI_API_KEY is not set"),
        (Config(model="anthropic/m"), "missing_credentials", "ANTHROPIC_API_KEY is not set"),
        (named("openai/m", url=URL, key_env="MINE_API_KEY"), "missing_credentials", "MINE_API_KEY is not set"),
        (named("openai/m", url="localhost:8080"), "unknown_model", "`url` of [models.mine]"),
        (named("openai/m", url="http://me:secret@localhost"), "unknown_model", "without a user and password"),
        (named("vertex_ai/m", url=URL), "unknown_model", "this host's own credentials"),
    ],
)
def test_a_wrong_setting_names_its_fix(config, reason, advice):
    with pytest.raises(ModelError) as found:
        resolve(config)
    with pytest.raises(SetupError) as shown:
        check_model(config)
    assert found.value.reason == reason
    assert advice in str(shown.value)
    assert "secret" not in str(shown.value)


def test_a_key_that_cannot_be_a_header_is_refused_unseen(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-one\nsk-two")
    with pytest.raises(SetupError, match="OPENAI_API_KEY holds") as shown:
        check_model(Config(model="openai/m"))
    assert "sk-" not in str(shown.value)


def test_a_key_in_place_of_its_variable_is_refused_unseen():
    with pytest.raises(msgspec.ValidationError, match="key_env") as shown:
        msgspec.convert({"model": "openai/m", "key_env": "gsk_abc123"}, Endpoint)
    assert "abc123" not in str(shown.value)


def test_a_server_of_ones_own_needs_no_key(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", URL)
    assert check_model(Config(model="openai/org/m")) == "openai/org/m"
    assert check_model(Config(model="ollama_chat/m")) == "ollama_chat/m"


@pytest.mark.parametrize(
    ("name", "url", "direct"),
    [
        ("gpt-4o", None, True),
        (providers.DEFAULT_MODELS["openai"], None, True),
        ("gpt-5-codex", None, False),
        ("gpt-5.6", None, False),
        ("gpt-6-sol", "https://eu.api.openai.com/v1", False),
        ("gpt-6-sol", URL, True),
        ("responses/m", URL, False),
    ],
)
def test_only_what_takes_tools_on_chat_completions_goes_directly(name, url, direct, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    assert resolve(named(f"openai/{name}", url=url)).direct is direct


@pytest.mark.parametrize(
    ("model", "prices", "input_tokens", "cost"),
    [
        ("openai/gpt-5.4", {}, 100_000, 0.25 + 0.015),
        ("openai/gpt-5.4", {}, 300_000, 1.5 + 0.0225),
        ("openai/gpt-5.4", {"input_price": 1}, 100_000, 0.1 + 0.015),
        ("anthropic/claude-sonnet-latest", {}, 100_000, 0.2 + 0.01),
        ("openai/m", {"input_price": 0, "output_price": 0}, 100_000, 0),
        ("openai/m", {"input_price": 1}, 100_000, None),
        ("openai/claude-sonnet-4-6", {}, 100_000, None),
        ("openai/gpt-5.4", {}, 0, None),
    ],
)
def test_a_price_is_the_endpoints_or_the_listed_one_or_unknown(model, prices, input_tokens, cost):
    usage = usage_of(resolve(named(model, url=URL, **prices)), Counts(input_tokens, 1000))
    assert usage.cost_usd == (None if cost is None else pytest.approx(cost))
