"""Requests as a person reads them. What is approved is shown whole, and no part can hide or pass for our words."""

import json
import re
import unicodedata
from collections.abc import Sequence

from headrace.cli import output
from headrace.messages.wire import Request

_QUOTE = "  | "
_CONTINUED = "  : "
_LONG_BLANK = re.compile(" {33,}")
_UNSEEN = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
"""Letters and marks by their category, which still show as nothing."""
_MAX_MARKS = 3
"""On one letter. A pile of them is drawn over the lines around it."""


def described(request: Request) -> str:
    if request.tool:
        arguments = json.dumps(request.arguments, indent=2, ensure_ascii=False)
        lines = [f"Approval {request.request_id}: run {_visible(request.tool)} with", *quoted(arguments)]
    else:
        lines = [f"{request.kind.capitalize()} {request.request_id}:", *quoted(request.prompt)]
    lines += [row for option in request.options for row in _rows(option, "  - ")]
    if request.approvers:
        lines.append(f"  Approvers: {_visible(', '.join(request.approvers))}")
    if request.expires_at:
        lines.append(f"  Expires: {output.moment(request.expires_at)}")
    return "\n".join(lines)


def quoted(text: str) -> list[str]:
    return [row for line in text.split("\n") for row in _rows(line, _QUOTE)]


def _rows(line: str, mark: str) -> list[str]:
    """Were the terminal to break the line, a row could start with any words."""
    line = _LONG_BLANK.sub(lambda blank: f" [{len(blank[0]):,} spaces] ", _visible(line))
    if not (size := output.size()):
        return [mark + line]
    rows, room = [mark], size.columns - len(mark)
    for character in line:
        if (room := room - output.width(character)) < 0:
            rows.append(_CONTINUED)
            room = size.columns - len(_CONTINUED) - output.width(character)
        rows[-1] += character
    return rows


def how_to_answer(run: str, requests: Sequence[Request], flags: str) -> str:
    """Each command names its request, so that it cannot decide one that the reader has not seen."""
    lines = []
    for request in requests:
        verbs = ["approve {}", "deny {}"] if request.kind == "approval" else ["answer {} TEXT"]
        lines.append(described(request))
        lines += [f"  headrace {verb.format(run)} --request {request.request_id}{flags}" for verb in verbs]
    return "\n".join(lines)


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
