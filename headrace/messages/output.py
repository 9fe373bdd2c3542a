"""Structured output: checking a JSON Schema, and an answer against one."""

import re
from typing import Any

import msgspec

from headrace.messages.base import MAX_DEPTH, too_deep

_FENCED = re.compile(r"\A```(?:json)?\s*(.*?)\s*```\Z", re.DOTALL | re.IGNORECASE)
_MAX_PROBLEM_CHARS = 1000


def schema_problem(schema: dict[str, Any]) -> str | None:
    import jsonschema  # A tenth of a second, which most processes never need.

    try:
        jsonschema.Draft202012Validator.check_schema(schema)
    except (jsonschema.SchemaError, RecursionError) as error:
        return f"`output_schema` is not a JSON Schema: {getattr(error, 'message', error)}."[:_MAX_PROBLEM_CHARS]
    return None


def parse_output(text: str, schema: dict[str, Any]) -> tuple[Any, str | None]:
    """The answer's value, or else None and why it does not fit. A bare word counts as that string."""
    import jsonschema
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    text = _FENCED.sub(r"\1", text.strip())
    # With a registry of its own, the validator fetches nothing that a schema refers to.
    validator = jsonschema.Draft202012Validator(schema, registry=Registry(), format_checker=jsonschema.FormatChecker())
    try:
        try:
            value = msgspec.json.decode(text)
        except msgspec.DecodeError as error:
            return (text, None) if validator.is_valid(text) else (None, f"It is not JSON: {error}.")
        if too_deep(value):
            return None, f"It is nested more than {MAX_DEPTH} deep."
        problem = jsonschema.exceptions.best_match(validator.iter_errors(value))
    except (Unresolvable, RecursionError) as error:
        return None, f"It cannot be checked: {error}."[:_MAX_PROBLEM_CHARS]
    return (None, f"At {problem.json_path}: {problem.message}"[:_MAX_PROBLEM_CHARS]) if problem else (value, None)
