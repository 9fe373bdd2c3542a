"""A run as `chat` shows it: the model's words as Markdown, and each tool call folded into a line."""

import json
from collections import deque
from dataclasses import dataclass
from functools import partial

from headrace.cli import output
from headrace.cli.chat.markdown import MarkdownStream
from headrace.cli.chat.screen import row, size
from headrace.cli.requests import quoted
from headrace.cli.transcript import Transcript, call_mark, call_text
from headrace.errors import UsageError
from headrace.messages import entries
from headrace.messages.live import Delta

_KEPT_CALLS = 200
_TAIL_ROWS = 3
_TAIL_CHARS = 2000
_UNFINISHED = {
    entries.Closed: "stopped",
    entries.Unknown: "unknown",
    entries.Failed: "failed",
    entries.Suspended: "asks",
}


@dataclass(slots=True)
class _Call:
    number: int
    order: entries.CallTool
    text: str = ""
    """The end of its live output, and then its result."""

    @property
    def title(self) -> str:
        return f"[{self.number}] {call_mark(self.order)}{call_text(self.order)}"


class View(Transcript):
    def __init__(self) -> None:
        super().__init__(output.stdout)
        self._markdown: MarkdownStream | None = None
        self._running: dict[str, _Call] = {}
        self._calls: deque[_Call] = deque(maxlen=_KEPT_CALLS)
        self._count = self._before_turn = 0
        self._is_folding = True

    def begin_turn(self) -> None:
        self._before_turn = self._count

    def rows(self) -> list[str]:
        """What is still changing."""
        rows = self._markdown.rows() if self._markdown else []
        for call in self._running.values():
            rows.append(row(call.title, "yellow"))
            rows += [row(f"    {line.expandtabs()}", "dim") for line in call.text.splitlines()[-_TAIL_ROWS:]]
        return rows

    def add(self, run: str, body: entries.Body | Delta) -> None:
        if isinstance(body, entries.Outcome) and type(body) in _UNFINISHED and body.call in self._running:
            self._fold(self._running.pop(body.call), _UNFINISHED[type(body)], "magenta")
        super().add(run, body)

    def end_line(self) -> None:
        if self._markdown:
            self._markdown.finish()
            self._markdown = None
        super().end_line()

    def toggle(self) -> None:
        """Unfolding also shows the calls that the latest turn has made so far."""
        self._is_folding = not self._is_folding
        output.note(f"Tool calls are {'folded' if self._is_folding else 'unfolded'} from here on.")
        for call in self._calls if not self._is_folding else ():
            if call.number > self._before_turn:
                self._show_whole(call)

    def unfold(self, which: str) -> None:
        calls = list(self._calls)
        if which.lower() != "all":
            calls = [call for call in calls if str(call.number) == which] if which else calls[-1:]
        if not calls:
            kept = (
                f"Name one from {self._calls[0].number} to {self._count}, or all." if self._calls else "None was made."
            )
            raise UsageError(f"There is no such tool call. {kept}")
        for call in calls:
            self._show_whole(call)

    def _said(self, run: str, call: str, text: str) -> None:
        if text:
            self._markdown = self._markdown or MarkdownStream(
                lambda: size().columns - 1, partial(output.emit, stream=output.stdout)
            )
            self._markdown.add(text)

    def _called(self, run: str, order: entries.CallTool) -> None:
        self._count += 1
        self._running[order.call] = _Call(self._count, order)

    def _printed(self, run: str, call: str, text: str) -> None:
        if running := self._running.get(call):
            running.text = (running.text + text)[-_TAIL_CHARS:]

    def _returned(self, run: str, body: entries.Returned) -> None:
        if not (call := self._running.pop(body.call, None)):
            return
        call.text = body.text
        lines = output.inert(body.text).strip().splitlines()
        if body.is_error or body.exit_code:
            self._fold(call, f"exit {body.exit_code}" if body.exit_code else "error", "red")
            for line in lines[-_TAIL_ROWS:] if self._is_folding else ():
                _print(row(f"    {line.expandtabs()}", "dim"))
        else:
            self._fold(call, f"{len(lines):,} line{'s' * (len(lines) != 1)}", "dim")

    def _fold(self, call: _Call, outcome: str, colour: str) -> None:
        self.end_line()
        self._calls.append(call)
        title = row(call.title, "yellow", max(size().columns - len(outcome) - 3, 10))
        _print(f"{title}  {row(outcome, colour)}")
        if not self._is_folding:
            self._show_whole(call, titled=True)

    def _show_whole(self, call: _Call, *, titled: bool = False) -> None:
        order = call.order
        given = call_text(order) if order.tool == "bash" else json.dumps(order.arguments, indent=2, ensure_ascii=False)
        if not titled:
            _print(row(call.title, "yellow"))
        if order.arguments and ("\n" in given or len(call.title) >= size().columns // 2):
            output.line("\n".join(quoted(given)), "yellow")
        output.line("\n".join(f"    {line}" for line in call.text.rstrip().split("\n")), "dim")


def _print(line: str) -> None:
    output.emit(f"{line}\n", output.stdout)
