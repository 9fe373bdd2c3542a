"""Recognising secrets in settings. A secret belongs in a variable, but people paste them into files.

Whatever could be one is masked when it is shown. What its name or its place says is one is refused.
"""

import re
from collections.abc import Iterator
from typing import Any

from headrace.config.secrets import REFERENCE

MASK = "***"

_WORDS = r"(?:key|token|secret|password|passwd|credentials?|authorization|cookie|auth)"
_SECRET_KEY = re.compile(rf"{_WORDS}$", re.IGNORECASE)
_SECRET_HEADER = re.compile(_WORDS, re.IGNORECASE)
_HARMLESS = re.compile(r"true|false|yes|no|on|off|none|oauth2?|[01]|--\w.*|(\.\.?|~)/.*|/.*\.\w+", re.IGNORECASE)
"""A switch, the next option, or the path of a file that holds the secret."""
_NAMED_IN_TEXT = re.compile(
    rf"://[^/\s@:]*:([^/\s]+)@|://([^/\s@:]{{20,}})@|(?:{_WORDS}=|^[\w-]*{_WORDS}:|-{_WORDS} |\bbearer )([^&]+)",
    re.IGNORECASE,
)
_SECRET_OPTION = re.compile(rf"-[\w-]*{_WORDS}", re.IGNORECASE)
_IN_TEXT = re.compile(
    rf"(://)[^/\s@]+(?=@)|([?&][\w.-]+=|{_WORDS}(?:=|: *)(?:bearer |basic )?|bearer |-{_WORDS} )[^\s&]+", re.IGNORECASE
)


def masked(value: Any, key: str = "", hidden: bool = False) -> Any:
    hidden = hidden or key.lower() in ("headers", "env") or bool(_SECRET_KEY.search(key))
    if isinstance(value, dict):
        return {name: masked(each, name, hidden) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [masked(each, "", hidden or secret) for each, secret in _arguments(value)]
    if not isinstance(value, str):
        return value
    if hidden:
        return value if _only_refers(value) else MASK
    return _IN_TEXT.sub(lambda found: _masked_part(found[1] or found[2], found[0]), value)


def stored_secrets(settings: dict[str, Any]) -> Iterator[str]:
    """A refusal for each secret that valid settings spell out. It never repeats the value."""
    variable = 'Write "${VAR}" in its place, and set that variable.'
    endpoint = "Remove it, and name a variable in the `key_env` of an endpoint under [models]."
    servers, options = settings.get("mcp", {}).get("servers", {}), settings.get("provider_options") or {}
    tables = [
        ("web_search", settings.get("web_search", {}), variable),
        ("sandbox.env", settings.get("sandbox", {}).get("env", {}), variable),
        *((f"mcp.servers.{name}", server, variable) for name, server in servers.items()),
        *((f"models.{name}", {"url": each.get("url")}, endpoint) for name, each in settings.get("models", {}).items()),
        ("provider_options", {n: v for n, v in options.items() if isinstance(v, str) and "cache" not in n}, endpoint),
    ]
    actions = [(hook["name"], hook.get("action") or {}) for hook in settings.get("hooks", ())]
    tables += [(f"hooks.{name}.action", action, variable) for name, action in actions if "url" in action]
    for place, table, advice in tables:
        for key in _secret_keys(table):
            fix = 'Pass it in `env`, as "${VAR}", and set that variable.' if key in ("command", "args") else advice
            yield f"`{place}.{key}` holds a secret, which would be stored with the agent. {fix}"


def is_secret(name: str, value: str) -> bool:
    """Whether a variable's name or its value says so."""
    return _spells_secret(value, bool(_SECRET_KEY.search(name)))


def _secret_keys(table: dict[str, Any], names: re.Pattern[str] = _SECRET_KEY) -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from (f"{key}.{each}" for each in _secret_keys(value, _SECRET_HEADER if key == "headers" else names))
        else:
            texts = _arguments(value) if isinstance(value, list | tuple) else [(value, bool(names.search(key)))]
            if any(isinstance(text, str) and _spells_secret(text, named) for text, named in texts):
                yield key


def _spells_secret(text: str, named: bool) -> bool:
    """With `named`, the whole text stands where a secret does."""
    if any(
        found[3] and _spells_secret(found[3], named or bool(_SECRET_KEY.search(found[2])))
        for found in REFERENCE.finditer(text)
    ):
        return True
    text = REFERENCE.sub("\0", text)
    parts = [text] * named + ["".join(groups) for groups in _NAMED_IN_TEXT.findall(text)]
    return any(not ("\0" in part or _only_refers(part) or _HARMLESS.fullmatch(part.strip())) for part in parts)


def _arguments(values: list[Any] | tuple[Any, ...]) -> list[tuple[Any, bool]]:
    """Each, and whether it follows an option that takes a secret."""
    options = (
        isinstance(each, str) and _SECRET_OPTION.fullmatch(each) and not each.startswith("--no-") for each in values
    )
    return list(zip(values, [False, *map(bool, options)], strict=False))


def _masked_part(lead: str, whole: str) -> str:
    return whole if _only_refers(whole[len(lead) :]) else lead + MASK


def _only_refers(text: str) -> bool:
    rest = REFERENCE.sub(lambda reference: reference[3] or "", text)
    return rest.strip(" \"':").lower() in ("", "bearer", "basic", "token")
