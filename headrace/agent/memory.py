"""Memory across runs: whose it is, the `remember` tool, and what each turn is told."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Protocol, runtime_checkable

import msgspec
from msgspec import Meta

from headrace.agent.builtin import Arguments, spec
from headrace.messages.revision import Route
from headrace.run.state import Run, Turn

MAX_MEMORY_CHARS = 1000
MAX_RECALLED = 20
MAX_RECALLED_CHARS = 6000
MAX_QUERY_CHARS = 4000

Mode = Literal["off", "person", "shared"]


class Memory(Protocol):
    """Where memories are kept. An `owner` is a text such as `support:person:ada`; keep each one's apart."""

    async def remember(self, owner: str, text: str) -> None:
        """Keep `text`. After a crash the same call can come again, and must then add nothing."""

    async def recall(self, owner: str, query: str, limit: int) -> Sequence[str]:
        """Up to `limit` of the owner's memories, those that best fit `query` first."""


@runtime_checkable
class Forgetting(Protocol):
    """A `Memory` that also has this lets the model correct and drop what it knows."""

    async def forget(self, owner: str, text: str) -> bool:
        """Whether there was such a memory."""


class Remember(Arguments, frozen=True):
    """Keep a fact or a preference for later conversations. Write one short sentence that stands on its own.

    To correct a memory, also give its exact text as `forget`. To drop one, give only `forget`.
    """

    text: Annotated[str, Meta(max_length=MAX_MEMORY_CHARS)] | None = None
    forget: Annotated[str, Meta(max_length=MAX_MEMORY_CHARS)] | None = None

    def __post_init__(self) -> None:
        if not (_one_line(self.text) or _one_line(self.forget)):
            raise ValueError("Give `text`, `forget` or both")


REMEMBER = spec("remember", Remember, Route("host", replay_safe=True, risk="low"))


def owner(run: Run, turn: Turn, mode: Mode = "person") -> str:
    """A conversation of several people has memories of its own, and gets none of theirs."""
    task = turn.task
    agent = "/".join((*(task.parent.agents if task.parent else ()), turn.plan.agent))
    if mode == "shared":
        return f"{agent}:shared"
    if task.principal and not run.shared_at:
        return f"{agent}:person:{task.principal}"
    return f"{agent}:address:{task.address}" if task.address else f"{agent}:run:{run.id}"


async def remember(store: Memory, run: Run, turn: Turn, arguments: dict[str, Any], mode: Mode = "person") -> str:
    """Carry out a call of `REMEMBER`. Raises `msgspec.ValidationError` if the arguments do not fit."""
    wish = msgspec.convert(arguments, Remember)
    whose, text, outdated = owner(run, turn, mode), _one_line(wish.text), _one_line(wish.forget)
    said = []
    if outdated and isinstance(store, Forgetting):
        found = await store.forget(whose, outdated)
        said.append("Forgotten." if found else "No memory has the text in `forget`.")
    elif outdated:
        said.append("Nothing was forgotten: this agent's memory cannot forget.")
    if text:
        await store.remember(whose, text)
        said.append("Remembered.")
    return " ".join(said)


async def recall(store: Memory, run: Run, turn: Turn, mode: Mode = "person") -> str:
    """The memories for this turn's prompts, one to a line. Empty if there are none."""
    query, half = turn.task.text, MAX_QUERY_CHARS // 2
    if len(query) > MAX_QUERY_CHARS:
        query = f"{query[:half]} {query[-half:]}"
    lines, room = [], MAX_RECALLED_CHARS
    for text in (await store.recall(owner(run, turn, mode), query, MAX_RECALLED))[:MAX_RECALLED]:
        line = f"- {_one_line(text)[:MAX_MEMORY_CHARS]}"
        if len(line) < room:
            lines.append(line)
            room -= len(line) + 1
    return "\n".join(lines)


def _one_line(text: str | None) -> str:
    return " ".join((text or "").split())
