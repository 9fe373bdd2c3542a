"""What a tool or a callback knows of its run."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from headrace import ids
from headrace.messages.entries import Submitted
from headrace.run.state import Item

Message = Submitted
"""In a history: what a person or a program sent."""


@dataclass(frozen=True, slots=True)
class CommandResult:
    output: str
    """As the model would get it from `bash`."""
    exit_code: int | None
    """None if the command timed out or did not run, or if its outcome is unknown."""

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    if TYPE_CHECKING:  # So that `scope.exec(...)` has the right type with `await` and without.

        def __await__(self) -> Generator[Any, None, Self]: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class Scope:
    """A tool gets it by having a parameter of this type, and a callback as its first argument."""

    run_id: str
    task_id: str
    call_id: str
    text: str
    """The message that began the turn."""
    principal: str | None
    address: str | None
    metadata: dict[str, Any]
    runtime_context: Any = field(repr=False)
    """The task's, or else the agent's."""
    steps: int
    """How many replies the turn has had."""
    continuations: int
    """How often `on_complete` has sent the model back in this turn."""
    history: tuple[Item, ...] = field(repr=False)
    """What the model sees, oldest first."""
    _exec: Callable[[str, float | None], Any] = field(repr=False)

    @property
    def idempotency_key(self) -> str:
        """The same each time that this call is made, and different for every other call."""
        return ids.key(f"{self.run_id} {self.call_id}")

    def exec(self, command: str, timeout_secs: float | None = None) -> CommandResult:
        """Run a bash command in the run's sandbox. An `async` function awaits this, and a plain one just calls it."""
        result: CommandResult = self._exec(command, timeout_secs)
        return result
