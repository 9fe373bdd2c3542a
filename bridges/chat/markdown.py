"""The part of Markdown that is safe to convert. Single stars and underscores are too often not markup."""

import re
from collections.abc import Iterator
from typing import Literal

from headrace.bridges.chat.splitting import FENCE, closes

INLINE = re.compile(
    r"(?P<code>`[^`]+`)"
    r"|!?\[(?P<label>[^\[\]]+)\]\((?P<url>https?://[^\s()|]+)\)"
    r"|https?://\S+"
    r"|(?<![\w*])\*\*(?P<bold>[^\s*](?:[^*]*[^\s*])?)\*\*(?![\w*])"
    r"|~~(?P<struck>[^~]+)~~"
)
_HEADING = re.compile(r"#{1,6} +(.+)")


def lines(markdown: str) -> Iterator[tuple[Literal["fence", "code", "heading", "text"], str]]:
    """What each line is, and its text. That of a fence is the language."""
    marker = None
    for line in markdown.split("\n"):
        fence = FENCE.match(line)
        if fence and (marker is None or closes(fence, marker)):
            marker = None if marker else fence[2]
            yield "fence", fence[3].strip()
        elif marker:
            yield "code", line
        elif heading := _HEADING.fullmatch(line):
            yield "heading", heading[1].strip()
        else:
            yield "text", line
