"""The model caller."""

from headrace.actors.model.actor import start
from headrace.actors.model.checks import check_model

__all__ = ["check_model", "start"]
