"""What is kept of long texts. The journal has them whole."""

from contextlib import suppress

import msgspec

from headrace.messages.base import encode, too_deep
from headrace.store.records.tables import Json

TITLE_CHARS = 200
TEXT_CHARS = 2000
_ARGUMENTS_BYTES = 16 << 10


def title(text: str) -> str:
    return " ".join(text[:TEXT_CHARS].split())[:TITLE_CHARS]


def start(text: str | None) -> str | None:
    return text and text[:TEXT_CHARS]


def end(text: str) -> str:
    """A command that fails says why last."""
    return text[-TEXT_CHARS:]


def arguments(given: dict[str, object] | str) -> Json | None:
    """Still JSON, with long values cut. What a model wrote that is no JSON object becomes a string."""
    if isinstance(given, str):
        with suppress(msgspec.DecodeError, RecursionError):
            parsed = msgspec.json.decode(given, type=dict[str, object])
            given = given if too_deep(parsed) else parsed
    if isinstance(given, str):
        return Json(encode(start(given)).decode())
    data = encode({name: start(value) if isinstance(value, str) else value for name, value in given.items()})
    return Json(data.decode()) if len(data) <= _ARGUMENTS_BYTES else None
