"""Requests as a person reads them. What is approved is shown whole, and no part can hide or pass for our words."""

import json
from collections.abc import Sequence

from headrace.cli import output
from headrace.messages.wire import Request


def described(request: Request) -> str:
    if request.tool:
        arguments = json.dumps(request.arguments, indent=2, ensure_ascii=False)
        lines = [f"Approval {request.request_id}: run {request.tool} with", *quoted(arguments)]
    else:
        lines = [f"{request.kind.capitalize()} {request.request_id}:", *quoted(request.prompt)]
    lines += [f"  - {_visible(option)}" for option in request.options]
    if request.approvers:
        lines.append(f"  Approvers: {', '.join(request.approvers)}")
    if request.expires_at:
        lines.append(f"  Expires: {output.moment(request.expires_at)}")
    return "\n".join(lines)


def quoted(text: str) -> list[str]:
    return [f"  | {_visible(line)}" for line in text.split("\n")]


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
    return text if text.isprintable() else "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)
