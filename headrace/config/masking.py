"""Settings as they may be shown. A secret belongs in a variable, but people paste them into files."""

import re
from typing import Any

from headrace.config.secrets import REFERENCE

MASK = "***"

_WORDS = r"(?:key|token|secret|password|passwd|credentials?|authorization|cookie|auth)"
_SECRET_KEY = re.compile(rf"{_WORDS}$|^headers$|^env$", re.IGNORECASE)
_SECRET_OPTION = re.compile(rf"-[\w-]*{_WORDS}", re.IGNORECASE)
_IN_TEXT = re.compile(
    rf"(://)[^/\s@]+(?=@)|([?&][\w.-]+=|{_WORDS}(?:=|: *)(?:bearer |basic )?|bearer |-{_WORDS} )[^\s&]+", re.IGNORECASE
)


def masked(value: Any, key: str = "", hidden: bool = False) -> Any:
    hidden = hidden or bool(_SECRET_KEY.search(key))
    if isinstance(value, dict):
        return {name: masked(each, name, hidden) for name, each in value.items()}
    if isinstance(value, list | tuple):
        follows = [False, *(isinstance(each, str) and bool(_SECRET_OPTION.fullmatch(each)) for each in value)]
        return [masked(each, "", hidden or secret) for each, secret in zip(value, follows, strict=False)]
    if not isinstance(value, str):
        return value
    if hidden:
        return value if _only_refers(value) else MASK
    return _IN_TEXT.sub(lambda found: _masked_part(found[1] or found[2], found[0]), value)


def _masked_part(lead: str, whole: str) -> str:
    return whole if _only_refers(whole[len(lead) :]) else lead + MASK


def _only_refers(text: str) -> bool:
    rest = REFERENCE.sub(lambda reference: reference[3] or "", text)
    return rest.strip(" \"':").lower() in ("", "bearer", "basic", "token")
