"""Cutting Markdown into messages that fit, each with its code fences closed."""

import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

FENCE = re.compile(r"^([ \t]{0,12})(`{3,20}(?!.*`)|~{3,20})(.*)$", re.MULTILINE)

_INFO_CHARS = 20
_JOINER = "\u200d"


def utf8_bytes(text: str) -> int:
    return len(text.encode())


def utf16_units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


class Fence(NamedTuple):
    opening: str
    closing: str
    start: int


def open_fence(text: str) -> Fence | None:
    """The code block in which the text ends."""
    fence = None
    for line in FENCE.finditer(text):
        indent, marker, info = line.groups()
        if fence is None:
            fence = Fence(indent + marker + info.strip()[:_INFO_CHARS], indent + marker, line.start())
        elif closes(line, fence.closing.strip()):
            fence = None
    return fence


def closes(line: re.Match[str], marker: str) -> bool:
    """Whether a match of `FENCE` ends the block that `marker` began."""
    return line[2].startswith(marker) and not line[3].strip()


def closed(text: str) -> str:
    fence = open_fence(text)
    return f"{text}\n{fence.closing}" if fence else text


def split(text: str, limit: int, measure: Callable[[str], int] = len) -> list[str]:
    """Cuts fall between paragraphs if they can, else between lines, else between words."""

    def fits(part: str) -> bool:
        return measure(closed(part)) <= limit

    parts: list[str] = []
    text, reopened = text.replace("\r\n", "\n").strip("\n"), 0
    while len(text) > limit or not fits(text):
        end, resume = _cut(text, reopened, limit, fits)
        part, text = text[:end], text[resume:]
        parts.append(closed(part))
        fence, reopened = open_fence(part), 0
        if fence and text.partition("\n")[0].strip() == fence.closing.strip():
            text = text.partition("\n")[2]
        elif fence:
            text, reopened = f"{fence.opening}\n{text}", len(fence.opening) + 1
    return [part for part in (*parts, closed(text)) if part.strip()]


def _cut(text: str, least: int, limit: int, fits: Callable[[str], bool]) -> tuple[int, int]:
    """Where the first part ends, which is after `least`, and where the next begins."""
    low, high = least + 1, min(len(text), limit)
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if fits(text[:middle]) else (low, middle - 1)
    floor = (least + low) // 2 + 1
    for gap in ("\n\n", "\n", " "):
        end = text.rfind(gap, floor, low + len(gap))
        if end < 0:
            continue
        fence = open_fence(text[:end])
        if fence and fence.start > floor and "\n" not in text[fence.start : end]:  # No block that is only its opening.
            end, gap = fence.start - 1, "\n"
        if fits(text[:end]):
            return end, end + (1 if fence else len(gap))
    end = low
    while floor < end < len(text) and _joined(text[end - 1], text[end]):
        end -= 1
    return (end, end) if fits(text[:end]) else (low, low)


def _joined(before: str, after: str) -> bool:
    """Whether the two are drawn as one character."""
    return _JOINER in (before, after) or unicodedata.category(after) in ("Mn", "Me", "Sk")
