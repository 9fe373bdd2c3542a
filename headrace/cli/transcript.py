"""Events as lines that a person reads."""

import sys
from collections import deque
from typing import TextIO

from headrace.cli import asides, output
from headrace.cli.requests import described, how_to_answer
from headrace.cli.target import Target
from headrace.messages import entries
from headrace.messages.autonomy import ERRANDS
from headrace.messages.base import encode
from headrace.messages.live import Delta
from headrace.messages.verification import Verification
from headrace.messages.wire import Result, Usage

_MAX_LINES = 12
_REMEMBERED_TASKS = 1000
_MAX_LINE_CHARS = 400
_CONFIGURATION_REASONS = ("no_model", "unknown_model", "missing_credentials", "invalid_credentials", "unknown_agent")


class Transcript:
    def __init__(self, stream: TextIO, *, many_runs: bool = False) -> None:
        self._stream = stream
        self._many_runs = many_runs
        self._shown: dict[tuple[str, str], int] = {}
        """For each call in progress, how far its live text has come."""
        self._pieces: dict[tuple[str, str], output.Pieces] = {}
        self._open_line: tuple[str, str] | None = None
        self._tasks: deque[tuple[str, str]] = deque(maxlen=_REMEMBERED_TASKS)
        self._summaries: set[tuple[str, str]] = set()
        self._errands: set[tuple[str, str]] = set()
        self._callbacks: dict[tuple[str, str], entries.CallBack] = {}
        self._hooks: dict[tuple[str, str], entries.CallHook] = {}
        self._executors: dict[str, str] = {}
        self.last_reply: tuple[str, str] | None = None
        """Its run and its text."""

    def add(self, run: str, body: entries.Body | Delta) -> None:
        if isinstance(body, entries.Placed) and body.executor and body.executor != self._executors.get(run):
            self._executors[run] = body.executor
            self._lines(run, f"On executor {body.executor}.", "~ ", "dim")
        if not isinstance(body, Delta) and (news := asides.of_files(body)):
            self._lines(run, news, "~ ", "magenta")
        match body:
            case entries.Submitted(origin=entries.Origin() as origin):
                self._lines(run, f"Forked from run {origin.run} after step {origin.step}.", "~ ", "magenta")
            case entries.CallModel() if body.summarise:
                self._summaries.add((run, body.call))
                self._lines(run, f"Compacting the first {body.summarise} items of the conversation.", "~ ", "dim")
            case entries.CallHook():
                self._hooks[run, body.call] = body
            case entries.Hooked() | entries.Unknown() if (run, body.call) in self._hooks:
                self._lines(run, asides.hook_verdict(self._hooks.pop((run, body.call)), body), "~ ", "magenta")
            case Delta() if (run, body.call) in self._summaries:
                pass
            case entries.Replied() if (run, body.call) in self._summaries:
                self._summaries.remove((run, body.call))
                self._lines(run, body.text, "  ", "dim")
            case Delta():
                self._delta(body)
            case entries.Submitted() if (run, body.task_id) in self._tasks:
                pass  # Intake stores a task at least once.
            case entries.Submitted():
                self._tasks.append((run, body.task_id))
                attached = "".join(f"\n(attached: {file.name})" for file in body.files)
                self._lines(run, f"({body.command})" if body.command else body.text.rstrip() + attached, "> ", "cyan")
            case entries.Rejected():
                self._lines(run, body.sent, "> ", "cyan")
            case entries.Replied():
                rest = body.text[self._shown.get((run, body.call), 0) :]
                self._said(run, body.call, self._forget(run, body.call, rest))
                self.end_line()
                self.last_reply = run, body.text
            case entries.CallTool() if body.tool in ERRANDS:
                self._errands.add((run, body.call))
            case entries.Returned() if (run, body.call) in self._errands:
                self._errands.remove((run, body.call))
                if body.is_error:
                    self._lines(run, body.text, "~ ", "red")
            case entries.CallTool():
                self._called(run, body)
            case entries.Returned():
                self._returned(run, body)
                self._forget(run, body.call)
            case entries.Unknown():
                self._forget(run, body.call)
                self._lines(run, "Outcome unknown: its worker was lost. The model is told so.", "  ", "magenta")
            case entries.Closed() | entries.Failed():
                self._forget(run, body.call)
                self._callbacks.pop((run, body.call), None)
                self._hooks.pop((run, body.call), None)
                self._summaries.discard((run, body.call))
                self._errands.discard((run, body.call))
            case entries.CallBack():
                if body.callback != "loop":
                    self._callbacks[run, body.call] = body
            case entries.Decided():
                if (order := self._callbacks.pop((run, body.call), None)) and (said := asides.verdict(order, body)):
                    self._lines(run, said, "~ ", "dim")
            case entries.Reported():
                self._executors.pop(run, None)
                self._result(run, body.result)
            case _:
                if said := asides.aside(body):
                    self._lines(run, said, "~ ", "magenta")

    def _said(self, run: str, call: str, text: str) -> None:
        self._write(run, call, text)

    def _called(self, run: str, order: entries.CallTool) -> None:
        self._lines(run, call_text(order), call_mark(order), "yellow")

    def _printed(self, run: str, call: str, text: str) -> None:
        self._write(run, call, text, "  ", "dim")

    def _returned(self, run: str, body: entries.Returned) -> None:
        if not self._shown.get((run, body.call)):
            self._lines(run, body.text, "  ", "red" if body.is_error and body.exit_code is None else "dim")
        elif body.is_error or body.exit_code:
            self._lines(run, body.text.rstrip().rpartition("\n")[2], "  ", "dim")

    def _forget(self, run: str, call: str, rest: str = "") -> str:
        """Gives the end of the call's live text."""
        self._shown.pop((run, call), None)
        return self._pieces.pop((run, call), output.Pieces()).add(rest, last=True)

    def _result(self, run: str, result: Result) -> None:
        self.end_line()
        # The answer of a pipeline or a router is a child's, and so no reply here has shown it.
        whole = [result.response] if result.response and self.last_reply != (run, result.response) else []
        if result.output is not None:
            whole = [f"= {encode(result.output).decode()}"]
        for text in (*whole, *map(described, result.requests)):
            self._write(run, "", text, "", "yellow" if result.requests else None)
            self.end_line()
        if result.error:
            self._lines(run, result.error, "", "red")
        for line, colour in evidence_lines(result.verification):
            self._lines(run, line, "", colour)
        self._lines(run, summary(result), "", _colour(result))

    def end_line(self) -> None:
        if self._open_line:
            self._open_line = None
            output.write("\n", self._stream)

    def _delta(self, delta: Delta) -> None:
        key = delta.run, delta.call
        if delta.offset < self._shown.get(key, 0):
            self._lines(delta.run, "(That broke off, and starts again.)", "", "dim")
            self._forget(*key)
        if delta.role == "model" and delta.offset > self._shown.get(key, 0):
            return  # Some was missed, and comes with the reply.
        self._shown[key] = delta.offset + len(delta.text)
        show = self._said if delta.role == "model" else self._printed
        show(*key, self._pieces.setdefault(key, output.Pieces()).add(delta.text))

    def _lines(self, run: str, text: str, indent: str, colour: str) -> None:
        lines = text.rstrip().split("\n")
        kept = [line if len(line) <= _MAX_LINE_CHARS else line[:_MAX_LINE_CHARS] + "..." for line in lines[:_MAX_LINES]]
        if len(lines) > _MAX_LINES:
            kept.append(f"... {len(lines) - _MAX_LINES} more lines")
        self.end_line()
        self._write(run, "", "\n".join(kept), indent, colour)
        self.end_line()

    def _write(self, run: str, call: str, text: str, indent: str = "", colour: str | None = None) -> None:
        if text and self._open_line not in (None, (run, call)):
            self.end_line()
        for piece in output.inert(text).splitlines(keepends=True):
            if self._open_line is None:
                piece = indent + piece
                if self._many_runs:
                    output.write(f"{run} ", self._stream, "blue")
            output.write(piece, self._stream, colour)
            self._open_line = None if piece.endswith("\n") else (run, call)


def call_mark(order: entries.CallTool) -> str:
    return "$ " if order.tool == "bash" else "* "


def call_text(order: entries.CallTool) -> str:
    if order.tool == "bash" and isinstance(command := order.arguments.get("command"), str):
        return command
    if order.workspace and isinstance(path := order.arguments.get("path"), str):
        return f"{order.tool} {path}"
    return f"{order.tool} {encode(order.arguments).decode()}"


def cost(usage: Usage) -> str:
    price = "cost unknown" if usage.cost_usd is None else f"${usage.cost_usd:.4f}"
    return f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out, {price}"


def summary(result: Result) -> str:
    reason = "" if result.reason in ("finished", result.state) else f" ({result.reason})"
    return f"{result.state}{reason}: run {result.run_id}, {cost(result.usage)}"


def evidence_lines(verification: Verification | None) -> list[tuple[str, str]]:
    """Each with its colour."""
    if verification is None:
        return []
    colours = {"fresh": "green", "skipped": "dim"}
    colour = "yellow" if verification.is_qualified else colours.get(verification.status, "red")
    lines = [(f"verification: {verification.described()}", colour)]
    lines += [(f"  {each.status}: {each.described()}", colours.get(each.status, "red")) for each in verification.checks]
    if changed := verification.tests_changed:
        more = f" and {len(changed) - _MAX_LINES} more" if len(changed) > _MAX_LINES else ""
        lines.append((f"  Tests or their setup changed: {', '.join(changed[:_MAX_LINES])}{more}", "yellow"))
    return lines


def conclude(
    result: Result, target: Target, *, response_shown: bool = False, resumable: bool = False, brief: bool = False
) -> int:
    """Print how a turn ended or what it waits for, and give the exit status for that.

    With `brief`, the last line of a turn that finished is only its cost, and a turn that needed no checks says
    nothing of them.
    """
    if target.json:
        output.json(result)
        return exit_status(result)
    if result.output is not None and not response_shown:
        output.json(result.output)
    elif result.response and not response_shown:
        output.answer(result.response)
    if result.error:
        output.error(result.error)
    if result.unsaved:
        output.write(f"The workspace could not be saved: {result.unsaved}.\n", sys.stderr, "yellow")
    if result.requests:
        then = f"\nThen: headrace run --resume {result.run_id}{target.flags}" * resumable
        output.write(f"{how_to_answer(result.run_id, result.requests, target.flags)}{then}\n", sys.stderr, "yellow")
    checked = result.verification
    is_idle = brief and checked and checked.status == "skipped" and not checked.edited and result.state != "failed"
    for line, colour in evidence_lines(None if is_idle else checked):
        output.write(line + "\n", sys.stderr, colour)
    if not (brief and result.state == "completed" and result.reason == "finished"):
        output.write(summary(result) + "\n", sys.stderr, _colour(result))
    elif result.usage != Usage():
        output.note(cost(result.usage))
    return exit_status(result)


def exit_status(result: Result) -> int:
    if result.state == "failed":
        return 3 if result.reason in _CONFIGURATION_REASONS else 1
    if (checked := result.verification) and checked.edited and checked.status in ("stale", "failed", "blocked"):
        return 1
    return {"completed": 0, "cancelled": 1, "waiting": 4}[result.state]


def _colour(result: Result) -> str:
    return {"completed": "green", "waiting": "yellow"}.get(result.state, "red")
