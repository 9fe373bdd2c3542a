"""What can be found wrong with an agent's models without a request."""

from headrace.actors.model import server_tools
from headrace.actors.model.errors import ModelError
from headrace.actors.model.request import checked_options
from headrace.actors.model.target import Target, resolve
from headrace.errors import SetupError
from headrace.messages.config import Config


def check_model(config: Config) -> str:
    """The `provider/name` that this host would use."""
    where = ""
    try:
        checked_options(config)
        target = _checked(config, None)
        where = "In `fallback_models`: "
        for model in config.fallback_models:
            _checked(config, model)
    except ModelError as error:
        raise SetupError(f"{where}{error}") from None
    return target.model


def _checked(config: Config, model: str | None) -> Target:
    target = resolve(config, model)
    if config.code_execution == server_tools.PROVIDER != target.provider:
        raise ModelError(
            "invalid_options",
            f'`code_execution` is "anthropic", and the `model` {target.model} is not at Anthropic. '
            'Name an anthropic/ model, or set code_execution = "sandbox".',
        )
    return target
