"""What can be found wrong with an agent's models without a request."""

from headrace.actors.model.errors import ModelError
from headrace.actors.model.request import checked_options
from headrace.actors.model.target import resolve
from headrace.errors import SetupError
from headrace.messages.config import Config


def check_model(config: Config) -> str:
    """The `provider/name` that this host would use."""
    where = ""
    try:
        checked_options(config)
        target = resolve(config)
        where = "In `fallback_models`: "
        for model in config.fallback_models:
            resolve(config, model)
    except ModelError as error:
        raise SetupError(f"{where}{error}") from None
    return target.model
