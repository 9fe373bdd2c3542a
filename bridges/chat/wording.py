"""What a bridge says, in Markdown. Results give the same parts every time, so that any replica can resume them."""

import re
from typing import NamedTuple

import msgspec

from headrace.bridges.chat.platform import Button, Platform
from headrace.bridges.chat.splitting import closed, split
from headrace.messages.base import encode
from headrace.messages.legible import legible
from headrace.messages.wire import Request, Result

MAX_REPLY_CHARS = 200_000
MAX_FILES = 10
APPROVE, DENY = "yes", "no"
"""With a request's id, the value of a button. That of a suggested answer has its number."""
OWN_WORDS = "own"
"""In place of that number, for an answer that was written into a form."""

HOW_TO_ATTACH = (
    "Your answer is posted in a chat. To send a file of your workspace with it, link to it: [name](attach:PATH)."
)

_ATTACHED = re.compile(r"!?\[([^\[\]\n]{0,200})\]\(<?attach:([^()<>\n]{1,1000})>?\)")
_LABEL_CHARS = 75
_USAGES = {
    "new": "starts a new conversation here",
    "clear": "makes the agent forget this conversation, and keeps its files",
    "compact": "puts a summary in place of this conversation",
    "cancel": "stops the work in progress",
    "retry": "goes on after a failure",
    "approve ID": "allows what the agent asked to do",
    "deny ID REASON": "refuses it",
    "handoff BRIDGE:CHANNEL": "continues this conversation in another channel",
    "help": "shows this list",
}
COMMANDS = tuple(usage.split()[0] for usage in _USAGES)
ASK = "ask"
"""On a platform that gives a bot little besides commands, the one that carries a message."""
MENU = {ASK: "gives the agent a task or an answer"} | dict(zip(COMMANDS, _USAGES.values(), strict=True))
ENDINGS = {
    "cleared": "The conversation is cleared.",
    "compacted": "The conversation is now a summary.",
    "not_compacted": "A summary would be no shorter, so the conversation stays as it is.",
}
_VERIFICATION = {
    "fresh": "The checks passed on these very files.",
    "stale": "The files, or what else the checks depend on, have changed since they ran.",
    "failed": "The checks did not pass.",
    "skipped": "Not all checks were run, or they ran no test.",
    "blocked": "The checks could not run.",
}


class Part(NamedTuple):
    text: str = ""
    buttons: tuple[Button, ...] = ()
    path: str | None = None
    """In place of a text: a file of the run's workspace."""
    question: str | None = None


def help_text(platform: Platform) -> str:
    lines = (f"- `{platform.command_prefix}{usage}` {effect}" for usage, effect in _USAGES.items())
    return "\n".join([platform.how_to_talk, *lines])


def text_parts(platform: Platform, text: str, buttons: tuple[Button, ...] = ()) -> list[Part]:
    """The buttons go with the last."""
    texts = split(text, platform.limit, platform.measure)
    return [Part(each, buttons if number == len(texts) else ()) for number, each in enumerate(texts, 1)]


def ending_parts(platform: Platform, result: Result, conclusion: str) -> list[Part]:
    answer = result.response
    if result.output is not None:
        answer = _verbatim(msgspec.json.format(encode(result.output)).decode())
    paths = list(dict.fromkeys(found[2].strip() for found in _ATTACHED.finditer(answer)))
    sent = paths[:MAX_FILES] if platform.max_file_bytes else []
    answer = _ATTACHED.sub(lambda found: found[1] or found[2], answer)
    lines = [_shortened(answer, result.run_id)]
    if result.state == "failed":
        lines.append(f"This failed ({result.reason}). {result.error or ''}".strip())
    elif result.state == "cancelled":
        lines.append("Cancelled.")
    elif not answer.strip():
        lines.append(ENDINGS.get(result.reason, "Done."))
    if len(paths) > len(sent):
        lines.append(f"{len(paths) - len(sent)} of the files cannot be attached here. Run {result.run_id} has them.")
    if result.verification:
        lines.append(f"Verification: {result.verification.described()}. {_VERIFICATION[result.verification.status]}")
    text = "\n\n".join(line for line in (*lines, conclusion) if line.strip())
    return [*text_parts(platform, text), *(Part(path=path) for path in sent)]


def request_parts(platform: Platform, request: Request, run_id: str) -> list[Part]:
    request_id, prefix = request.request_id, platform.command_prefix
    if request.kind == "question":
        text, options = _shortened(request.prompt, run_id), request.options
        if len(options) <= platform.max_buttons and all(0 < len(each.strip()) <= _LABEL_CHARS for each in options):
            buttons = tuple(Button(each.strip(), f"{request_id}:{n}") for n, each in enumerate(options))
        else:
            text, buttons = "\n".join([text, "", *(f"- {each}" for each in options)]), ()
        *before, last = text_parts(platform, text if text.strip() else "The agent has a question.", buttons)
        return [*before, last._replace(question=f"{request_id}:{OWN_WORDS}")]
    text = f"Approval needed:\n{_shortened(_to_approve(request), run_id)}"
    choices = {
        f"`{prefix}approve {request_id}`": Button("Approve", f"{request_id}:{APPROVE}", "approve"),
        f"`{prefix}deny {request_id} REASON`": Button("Deny", f"{request_id}:{DENY}", "deny"),
    }
    if is_cut(request):
        text, choices = f"{text}\n{too_long(run_id)}", dict(list(choices.items())[1:])
    if platform.max_buttons >= 2:
        return text_parts(platform, text, tuple(choices.values()))
    return text_parts(platform, f"{text}\nReply {' or '.join(choices)}.")


def is_cut(request: Request) -> bool:
    """Whether it is an approval of which a reply cannot show all."""
    return request.kind == "approval" and len(_to_approve(request)) > MAX_REPLY_CHARS


def too_long(run_id: str) -> str:
    return f"The request was too long to show, so it can only be denied here. Or use `headrace approve {run_id}`."


def still_waiting(platform: Platform, request: Request) -> str:
    prefix, request_id = platform.command_prefix, request.request_id
    return (
        "The agent waits for an approval, and a message does not decide that. It will read yours afterwards. "
        f"Decide with `{prefix}approve {request_id}` or `{prefix}deny {request_id} REASON`."
    )


def _to_approve(request: Request) -> str:
    """People approve what they see, so nothing in it may be rendered away."""
    shown = request.prompt
    if request.arguments and (arguments := encode(request.arguments).decode()) not in shown:
        shown += f"\n\nIn full: {arguments}"
    return _verbatim("\n".join(map(legible, shown.split("\n"))))


def _verbatim(text: str) -> str:
    """A space of no width keeps backticks in the text from ending the block."""
    return "```\n" + re.sub("`(?=``)", "`\u200b", text) + "\n```"


def _shortened(text: str, run_id: str) -> str:
    if len(text) <= MAX_REPLY_CHARS:
        return closed(text)
    left_out = len(text) - MAX_REPLY_CHARS
    return f"{closed(text[:MAX_REPLY_CHARS])}\n\n{left_out:,} more characters are in `headrace show {run_id}`."
