"""`@headrace.tool`: a typed function that the model may call."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, get_type_hints

import msgspec

from headrace.errors import SetupError
from headrace.messages.revision import Route, ToolSpec

F = TypeVar("F", bound=Callable[..., object])

_MARK = "__headrace_tool__"
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
"""What every provider accepts."""


@dataclass(frozen=True, slots=True)
class Tool:
    function: Callable[..., Any]
    spec: ToolSpec
    parameters: type[msgspec.Struct]

    def bind(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The model's arguments as the function's types. Raises `msgspec.ValidationError`."""
        return msgspec.structs.asdict(msgspec.convert(arguments, self.parameters))


def tool(function: F) -> F:
    """Offer a function to the model. Its signature is the schema and its docstring the description.

    The function runs in the `host` actor, outside the sandbox. It stays an ordinary function.
    """
    setattr(function, _MARK, True)
    return function


def is_tool(value: object) -> bool:
    return inspect.isfunction(value) and hasattr(value, _MARK)


def describe(function: Callable[..., object]) -> Tool:
    name = function.__name__
    if not _NAME.fullmatch(name):
        raise SetupError(f"The tool {name} needs another name: up to 64 ASCII letters, digits and '_'.")
    try:
        parameters = msgspec.defstruct(f"{name}_arguments", _fields(function), kw_only=True, forbid_unknown_fields=True)
        schema = parameters_schema(parameters)
    except (TypeError, NameError) as error:
        raise SetupError(f"The signature of the tool {name} cannot be made into a schema: {error}") from None
    return Tool(function, ToolSpec(name, inspect.getdoc(function) or "", schema, Route("host")), parameters)


def parameters_schema(parameters: type[msgspec.Struct]) -> dict[str, Any]:
    """Providers want an object at the top, and not a reference to one."""
    (top,), definitions = msgspec.json.schema_components([parameters])
    schema: dict[str, Any] = definitions.pop(top["$ref"].rpartition("/")[2])
    schema.pop("title")
    schema.pop("description", None)
    return schema | ({"$defs": definitions} if definitions else {})


def _fields(function: Callable[..., object]) -> list[Any]:
    hints = get_type_hints(function, include_extras=True)
    fields: list[Any] = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"`{name}` cannot be passed by name. Use plain or keyword-only parameters.")
        if name not in hints:
            raise TypeError(f"`{name}` has no type annotation. Add one.")
        default = parameter.default
        if default is parameter.empty:
            fields.append((name, hints[name]))
        elif isinstance(default, list | dict | set):
            fields.append((name, hints[name], msgspec.field(default_factory=default.copy)))
        else:
            fields.append((name, hints[name], default))
    return fields
