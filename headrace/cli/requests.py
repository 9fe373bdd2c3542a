"""Requests as a person reads them. What is approved is shown whole, and no part can hide or pass for our words."""

import json
from collections.abc import Sequence

from headrace.cli import output
from headrace.messages.legible import legible
from headrace.messages.wire import Request

_QUOTE = "  | "
_CONTINUED = "  : "


def described(request: Request) -> str:
    if request.tool:
        arguments = json.dumps(request.arguments, indent=2, ensure_ascii=False)
        lines = [f"Approval {request.request_id}: run {legible(request.tool)} with", *quoted(arguments)]
    else:
        lines = [f"{request.kind.capitalize()} {request.request_id}:", *quoted(request.prompt)]
    lines += [row for option in request.options for row in _rows(option, "  - ")]
    if request.approvers:
        lines.append(f"  Approvers: {legible(', '.join(request.approvers))}")
    if request.expires_at:
        lines.append(f"  Expires: {output.moment(request.expires_at)}")
    return "\n".join(lines)


def quoted(text: str) -> list[str]:
    return [row for line in text.split("\n") for row in _rows(line, _QUOTE)]


def _rows(line: str, mark: str) -> list[str]:
    """Were the terminal to break the line, a row could start with any words."""
    line = legible(line)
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
