"""Structured output: from a Python type to a JSON Schema, and from an answer's value back to that type."""

from typing import Any, get_args

import msgspec

from headrace.errors import UsageError
from headrace.messages.output import schema_problem


def schema_of(kind: Any) -> dict[str, Any]:
    """The schema of a msgspec, dataclass or pydantic type, a list of one, or a `Literal` or `Enum`.

    A dict is a JSON Schema already, and is checked.
    """
    if isinstance(kind, dict):
        if problem := schema_problem(kind):
            raise UsageError(problem)
        return kind
    try:
        if isinstance(kind, str | list | tuple):
            raise TypeError("it is a value. Write `list[Item]` for a list, or `Literal[...]` for a choice")
        schema = _adapter(kind).json_schema() if is_pydantic(kind) else msgspec.json.schema(kind)
    except (TypeError, NameError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise UsageError(f"The output type {kind!r} cannot be made into a JSON Schema: {reason}") from None
    return _opened(schema)


def typed(value: Any, kind: Any) -> Any:
    """A JSON value as `kind`. Raises `ValueError` if it does not fit. With a JSON Schema, it stays as it is."""
    if isinstance(kind, dict):
        return value
    if is_pydantic(kind):
        return _adapter(kind).validate_json(msgspec.json.encode(value))
    # Through JSON, since only there is "1" a key of `dict[int, str]`. A schema counts 1.0 as an integer.
    return msgspec.json.decode(msgspec.json.encode(value), type=kind, strict=False)


def is_pydantic(kind: Any) -> bool:
    return hasattr(kind, "__pydantic_core_schema__") or any(map(is_pydantic, get_args(kind)))


def _adapter(kind: Any) -> Any:
    from pydantic import TypeAdapter  # Loaded already, by whoever made such a type.

    return TypeAdapter(kind)


def _opened(schema: dict[str, Any]) -> dict[str, Any]:
    """Providers want the type itself at the top, and not a reference to it."""
    if "$ref" not in schema:
        return schema
    definitions, reference = dict(schema["$defs"]), schema["$ref"]
    name = reference.rpartition("/")[2]
    top: dict[str, Any] = definitions[name]
    if msgspec.json.encode(reference) not in msgspec.json.encode(definitions):
        del definitions[name]
    beside = {key: value for key, value in schema.items() if key not in ("$ref", "$defs")}
    return top | beside | ({"$defs": definitions} if definitions else {})
