"""Markdown as text and entities. Telegram then parses nothing, so no character is lost or refused."""

import re
from collections.abc import Iterator
from itertools import groupby, islice
from typing import NamedTuple

from msgspec import Struct, structs

from headrace.bridges.chat import utf16_units
from headrace.bridges.chat.markdown import INLINE, lines

LIMIT = 4096
_MAX_ENTITIES = 100
"""Telegram ignores any more."""
_MENTION = re.compile(r"(?<![A-Za-z0-9_])(@[A-Za-z0-9_]+)")
_PUBLIC_URL = re.compile(r"https?://(?:[\w-]+\.)+[A-Za-z]{2,}(?::\d+)?(?:[/?#]|$)")
_LANGUAGE = re.compile(r"[\w+#-]{1,20}")


class Entity(Struct, frozen=True, omit_defaults=True):
    type: str
    offset: int = -1
    """In UTF-16 units, like the length."""
    length: int = 0
    url: str | None = None
    language: str | None = None


class Formatted(NamedTuple):
    text: str
    entities: list[Entity]


_Span = tuple[str, Entity | None]
_CODE, _BOLD, _STRUCK = Entity("code"), Entity("bold"), Entity("strikethrough")


def formatted(markdown: str) -> Formatted:
    texts, entities, offset = [], [], 0
    for text, style in _spans(markdown):
        length = utf16_units(text)
        if style and text.strip():
            entities.append(structs.replace(style, offset=offset, length=length))
        texts.append(text)
        offset += length
    return Formatted(text, entities) if (text := "".join(texts)).strip() else plain(markdown)


def plain(markdown: str) -> Formatted:
    """The Markdown as it stands. A joiner of no width keeps each @name from being a mention."""
    return Formatted(_MENTION.sub(lambda name: f"@\u2060{name[0][1:]}", markdown), [])


def measure(markdown: str) -> int:
    """It fits if it does in both forms, and has no entity too many."""
    styled = (text for text, style in _spans(markdown) if style and text.strip())
    crowded = next(islice(styled, _MAX_ENTITIES, None), None)
    return LIMIT + 1 if crowded else utf16_units(markdown) + markdown.count("@")


def _spans(markdown: str) -> Iterator[_Span]:
    language, gap = None, ""
    for kind, run in groupby(lines(markdown), lambda line: line[0]):
        texts = [text for _, text in run]
        if kind == "fence":
            language = texts[-1] if _LANGUAGE.fullmatch(texts[-1]) else None
            continue
        for text in ["\n".join(texts)] if kind == "code" else texts:
            yield gap, None
            if kind == "code":
                yield text, Entity("pre", language=language)
            else:
                yield from _inline(text, _BOLD if kind == "heading" else None)
            gap = "\n"


def _inline(line: str, style: Entity | None) -> Iterator[_Span]:
    """Entities do not nest here, since code may not lie in any other."""
    at = 0
    for found in INLINE.finditer(line):
        yield from _words(line[at : found.start()], style)
        at = found.end()
        if found["code"]:
            yield found["code"][1:-1], _CODE
        elif found["bold"] or found["struck"]:
            yield from _inline(found["bold"] or found["struck"], _BOLD if found["bold"] else _STRUCK)
        elif _PUBLIC_URL.match(found[0]):
            yield found[0], style
        elif found["url"] and _PUBLIC_URL.match(found["url"]) and found["label"].strip() and "@" not in found["label"]:
            yield found["label"], Entity("text_link", url=found["url"])
        else:
            yield from _words(found[0], style)
    yield from _words(line[at:], style)


def _words(text: str, style: Entity | None) -> Iterator[_Span]:
    """Telegram finds mentions by itself, except in code."""
    for number, piece in enumerate(_MENTION.split(text) if "@" in text else [text]):
        yield piece, _CODE if number % 2 else style
