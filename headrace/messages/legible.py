"""Text that a person must see all of, because they are to approve it."""

import json
import re
import unicodedata

_LONG_BLANK = re.compile(" {33,}")
_UNSEEN = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
"""Letters and marks by their category, which still show as nothing."""
_MAX_MARKS = 3
"""On one letter. A pile of them is drawn over the lines around it."""


def legible(line: str) -> str:
    """With nothing that is invisible, and no blank that pushes the rest out of sight."""
    return _LONG_BLANK.sub(lambda blank: f" [{len(blank[0]):,} spaces] ", _visible(line))


def _visible(text: str) -> str:
    """As JSON would escape them: controls, marks that turn the direction of text, and those with no width."""
    if text.isascii() and text.isprintable():
        return text
    shown, marks = [], 0
    for c in text:
        marks = marks + 1 if unicodedata.category(c).startswith("M") else 0
        is_seen = c.isprintable() and marks <= _MAX_MARKS and not _UNSEEN.match(c)
        shown.append(c if is_seen else json.dumps(c)[1:-1])
    return "".join(shown)
