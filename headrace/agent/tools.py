"""`@headrace.tool`: a typed function that the model may call."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar, get_args, get_type_hints, overload

import msgspec

from headrace.agent.scope import Scope
from headrace.errors import SetupError
from headrace.messages.autonomy import RISKS, Risk
from headrace.messages.revision import Route, ToolSpec
from headrace.messages.schemas import is_pydantic, typed

F = TypeVar("F", bound=Callable[..., object])

_MARK = "__headrace_tool__"
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
"""What every provider accepts."""


@dataclass(frozen=True, slots=True)
class _Options:
    replay_safe: bool = False
    reads_only: bool = False
    timeout_secs: float | None = None
    approval: bool | Callable[..., object] = False
    risk: Risk = "high"


@dataclass(frozen=True, slots=True)
class Tool:
    function: Callable[..., Any]
    spec: ToolSpec
    parameters: type[msgspec.Struct]
    scopes: tuple[str, ...]
    """The parameters that get the `Scope`."""
    timeout_secs: float | None
    predicate: Callable[..., object] | None
    """Says whether a call needs approval."""

    def bind(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The model's arguments as the function's types. Raises `msgspec.ValidationError`."""
        try:
            return msgspec.structs.asdict(msgspec.convert(arguments, self.parameters, dec_hook=_as_pydantic))
        except msgspec.ValidationError:
            raise
        except Exception as error:  # From a check in one of the author's types.
            raise msgspec.ValidationError(f"{type(error).__name__}: {error}") from error

    def for_predicate(self, arguments: dict[str, Any], scope: Scope | None) -> dict[str, Any]:
        """Those of the bound arguments that the predicate names. It may also name `scope`."""
        assert self.predicate
        known = dict.fromkeys(("scope", *self.scopes), scope) | arguments
        parameters = inspect.signature(self.predicate).parameters
        rest = arguments if any(each.kind is each.VAR_KEYWORD for each in parameters.values()) else {}
        return rest | {name: known[name] for name in parameters if name in known}


@overload
def tool(function: F, /) -> F: ...


@overload
def tool(
    *,
    replay_safe: bool = ...,
    reads_only: bool = ...,
    timeout_secs: float | None = ...,
    approval: bool | Callable[..., object] = ...,
    risk: Risk = ...,
) -> Callable[[F], F]: ...


def tool(function: Any = None, /, **options: Any) -> Any:
    """Offer a function to the model. Its signature is the schema and its docstring the description.

    The function runs in the `host` actor, outside the sandbox. It stays an ordinary function.
    """
    for name in options.keys() - _Options.__slots__:
        raise SetupError(f"`@headrace.tool` has no option `{name}`. It has: {', '.join(_Options.__slots__)}.")
    chosen = _Options(**options)
    secs = chosen.timeout_secs
    if secs is not None and not (isinstance(secs, int | float) and secs > 0):
        raise SetupError(f"A tool's `timeout_secs` must be a number above 0, and is {secs!r}.")
    if not (isinstance(chosen.approval, bool) or callable(chosen.approval)):
        raise SetupError(f"A tool's `approval` must be True, False or a function, and is {chosen.approval!r}.")
    if chosen.risk not in RISKS:
        raise SetupError(f"A tool's `risk` must be one of {', '.join(RISKS)}, and is {chosen.risk!r}.")

    def mark(function: F) -> F:
        if not inspect.isfunction(inspect.unwrap(function)):
            raise SetupError(f"`@headrace.tool` marks a function, and got {function!r}. Give its options by name.")
        setattr(function, _MARK, chosen)
        return function

    return mark if function is None else mark(function)


def is_tool(value: object) -> bool:
    return isinstance(inspect.getattr_static(value, _MARK, None), _Options)


def describe(function: Callable[..., object]) -> Tool:
    name = getattr(function, "__name__", None)
    if name is None or not callable(function):
        raise SetupError(f"`tools` takes functions, and has a {type(function).__name__}. Child agents go in `agents`.")
    if not _NAME.fullmatch(name):
        raise SetupError(f"The tool {name} needs another name: up to 64 ASCII letters, digits and '_'.")
    try:
        fields, scopes = _fields(function)
        parameters = msgspec.defstruct(f"{name}_arguments", fields, kw_only=True, forbid_unknown_fields=True)
        schema = parameters_schema(parameters)
    except (TypeError, NameError, ValueError) as error:
        raise SetupError(f"The signature of the tool {name} cannot be made into a schema: {error}") from None
    options: _Options = getattr(function, _MARK, _Options())
    predicate = options.approval if callable(options.approval) else None
    approval: Literal["decide", "always", "never"] = (
        "decide" if predicate else "always" if options.approval else "never"
    )
    route = Route("host", bool(options.reads_only), bool(options.replay_safe), approval, options.risk)
    spec = ToolSpec(name, inspect.getdoc(function) or "", schema, route)
    described = Tool(function, spec, parameters, scopes, options.timeout_secs, predicate)
    if predicate:
        names = parameters.__struct_fields__
        try:
            inspect.signature(predicate).bind(**described.for_predicate(dict.fromkeys(names), None))
        except (TypeError, ValueError) as error:
            raise SetupError(
                f"The `approval` of the tool {name} does not fit it: {error}. "
                f"It may take: {', '.join(('scope', *names))}."
            ) from None
    return described


def parameters_schema(parameters: type[msgspec.Struct]) -> dict[str, Any]:
    """Providers want an object at the top, and not a reference to one."""
    of_pydantic: dict[str, Any] = {}

    def foreign(kind: Any) -> dict[str, Any]:
        if not is_pydantic(kind):
            raise NotImplementedError
        schema: dict[str, Any] = kind.model_json_schema()
        of_pydantic.update(schema.pop("$defs", {}))
        return schema

    (top,), definitions = msgspec.json.schema_components([parameters], schema_hook=foreign)
    schema: dict[str, Any] = definitions.pop(top["$ref"].rpartition("/")[2])
    schema.pop("title")
    schema.pop("description", None)
    definitions |= of_pydantic
    return schema | ({"$defs": definitions} if definitions else {})


def _as_pydantic(kind: Any, value: Any) -> Any:
    if not is_pydantic(kind):
        raise NotImplementedError
    return typed(value, kind)


def _fields(function: Callable[..., object]) -> tuple[list[Any], tuple[str, ...]]:
    """The fields of the model's arguments, and the names of the parameters that take the scope."""
    hints = get_type_hints(function, include_extras=True)
    fields: list[Any] = []
    scopes: list[str] = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"`{name}` cannot be passed by name. Use plain or keyword-only parameters.")
        if name not in hints:
            raise TypeError(f"`{name}` has no type annotation. Add one.")
        default = parameter.default
        if _mentions_scope(hints[name]):
            scopes.append(name)
        elif default is parameter.empty:
            fields.append((name, hints[name]))
        elif isinstance(default, list | dict | set):
            stated = Annotated[hints[name], msgspec.Meta(extra_json_schema={"default": _stated(default)})]  # type: ignore[valid-type]
            fields.append((name, stated, msgspec.field(default_factory=default.copy)))
        else:
            fields.append((name, hints[name], default))
    return fields, tuple(scopes)


def _stated(default: list[Any] | dict[Any, Any] | set[Any]) -> object:
    """In the schema, so that the model and the check of approval rules see it. A set has no order of its own."""
    return msgspec.json.decode(msgspec.json.encode(default, enc_hook=str, order="deterministic"))


def _mentions_scope(hint: object) -> bool:
    """Even `Scope | None` is never the model's to fill in."""
    return hint is Scope or any(map(_mentions_scope, get_args(hint)))
