"""Messages on core NATS. None is stored, and nothing depends on one arriving."""

from headrace.messages.base import Tagged
from headrace.subjects import Role


class Delta(Tagged, frozen=True, tag="delta"):
    """More text from a call in progress: a model's tokens, or a command's output."""

    run: str
    call: str
    role: Role
    offset: int
    """How many characters came before. Zero, after more than that, starts a new attempt."""
    text: str


class Stop(Tagged, frozen=True, tag="stop"):
    """The call's lane was closed, so its worker need not wait for its next look to find that out."""

    run: str
    call: str
