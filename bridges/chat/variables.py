"""A bridge's variables, with errors that name them and never show their values."""

import os

from yarl import URL

from headrace.errors import SetupError


def secret(variable: str, what: str) -> str:
    """`what` says where a person finds the value."""
    if value := os.environ.get(variable, "").strip():
        return value
    raise SetupError(f"{variable} is not set. Export it, or put it in `.env`. It is {what}.")


def token(variable: str, what: str) -> str:
    """A secret that goes into a header or an address."""
    value = secret(variable, what)
    if not (value.isascii() and value.isprintable()):
        raise SetupError(f"{variable} has a line break or another stray character in it. Copy it again.")
    return value


def api_url(variable: str, default: str) -> URL:
    try:
        url = URL(os.environ.get(variable, "").strip() or default)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise SetupError(f"{variable} is not an HTTP address. Unset it, or write it like {default}.")
    return url
