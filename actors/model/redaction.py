"""Providers echo keys in their errors, whole or in part. None may reach a result or a log."""

import os
import re

_HIDDEN = "[hidden]"
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)
_WORD = re.compile(r"[\w*+/=%.~-]{8,}")
_MASKED = re.compile(r"\w\*{3}|\*{3}\w")
_URL_SECRET = re.compile(r"(?<=://)[^/\s@]+(?=@)|(?<=key=)[^&\s]+")
_TELLING_CHARS = 10
"""So many characters in a row from a key are taken to be that key."""


def redact(text: str, key: str | None) -> str:
    """The environment is searched too, since litellm finds credentials there on its own."""
    secrets = {value.strip() for name, value in os.environ.items() if _SECRET_NAME.search(name)}
    secrets = {secret for secret in secrets if len(secret) >= _TELLING_CHARS}
    if key:
        secrets.add(key)
        text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(key)}(?![A-Za-z0-9])", _HIDDEN, text)
    pieces = {piece for secret in secrets for piece in _pieces(secret)}

    def hide(word: re.Match[str]) -> str:
        return _HIDDEN if _MASKED.search(word[0]) or not pieces.isdisjoint(_pieces(word[0])) else word[0]

    return _WORD.sub(hide, _URL_SECRET.sub(_HIDDEN, text))


def _pieces(text: str) -> list[str]:
    return [text[start : start + _TELLING_CHARS] for start in range(len(text) - _TELLING_CHARS + 1)]
