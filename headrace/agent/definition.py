"""`headrace.Agent`: the settings of `headrace.toml` as keywords, and what only code can say."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

import msgspec

from headrace.agent.files import spelling
from headrace.agent.memory import Memory
from headrace.agent.returns import Call, NextStep
from headrace.agent.schedules import Schedule
from headrace.agent.scope import Scope
from headrace.errors import SetupError
from headrace.messages.behaviour import StopWhen
from headrace.messages.config import Config
from headrace.messages.history import Step, ToolCall

if TYPE_CHECKING:
    from aiohttp.web import Request

T = TypeVar("T")

Soon: TypeAlias = T | Awaitable[T]
Hook = Callable[[Scope], Soon[T]]
Stop = StopWhen | dict[str, Any] | Hook[bool]
Authenticator = Callable[["Request"], Soon[str | None]]

CALLBACKS = ("setup", "system_prompt", "prepare_step", "on_step_end", "on_complete", "repair", "loop", "choose")


class _Noting(msgspec.StructMeta):
    """Notes which keywords were given, since one that repeats its default can still contradict the TOML."""

    if not TYPE_CHECKING:

        def __call__(cls, *positional, **keywords):
            if positional:
                raise SetupError('Agent takes keywords only, as in Agent(instructions="...").')
            known = [name for name in cls.__struct_fields__ if name != "given"]
            for name in keywords:
                if name not in known:
                    raise SetupError(f"Agent has no option `{name}`.{spelling(name, known)}")
            keywords = {name: value for name, value in keywords.items() if value is not None}
            return super().__call__(**keywords, given=frozenset(keywords))


class Agent(Config, frozen=True, kw_only=True, eq=False, metaclass=_Noting):
    """An agent in code. A section such as `limits` takes its struct or a plain dict."""

    instructions: str | None = None
    tools: Sequence[Callable[..., Any]] = ()
    agents: "Sequence[Agent]" = ()
    """Child agents, which the model calls like tools."""
    output: Any = None
    """The type of the answer, or a JSON Schema."""
    runtime_context: Any = None
    """For tools and callbacks. It is never stored, so it may hold connections and secrets."""

    setup: Hook[object] | Sequence[Hook[object]] = ()
    system_prompt: Hook[str | None] | None = None
    prepare_step: Hook[NextStep | None] | None = None
    on_step_end: Callable[[Scope, Step], object] | None = None
    on_complete: Callable[[Scope, str], Soon[str | None]] | None = None
    repair: Callable[[Scope, ToolCall, str], Soon[Call | None]] | None = None
    loop: Hook[object] | None = None
    choose: "Hook[Agent | str] | None" = None

    authenticate: Authenticator | None = None
    """In place of the HTTP API's token: from a request to its principal, or to None for a refusal."""
    authorize_trigger: Authenticator | None = None
    """The same for external triggers of its schedules, beside their own tokens."""

    # These settings take more here than TOML can hold.
    stop_when: Stop | Sequence[Stop] | None = None  # type: ignore[assignment]
    memory: Literal["off", "person", "shared"] | Memory = "off"  # type: ignore[assignment]
    schedules: Sequence[Schedule | dict[str, Any]] = ()  # type: ignore[assignment]
    pipeline: "Sequence[Agent | str]" = ()  # type: ignore[assignment]
    parallel: "Sequence[Agent | str]" = ()  # type: ignore[assignment]
    route: "Sequence[Agent | str]" = ()  # type: ignore[assignment]

    given: frozenset[str] = frozenset()
    """Not an option: the keywords that it was made with."""
