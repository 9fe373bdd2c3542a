"""Reading keys: a message or an answer with line editing, and what is typed while a turn is at work."""

import asyncio
import math
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from time import monotonic

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.data_structures import Size
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, is_searching
from prompt_toolkit.formatted_text import ANSI
from prompt_toolkit.history import FileHistory, History
from prompt_toolkit.input.typeahead import get_typeahead
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import KeyBindings, KeyPress, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output

from headrace.bus.embedded.home import home
from headrace.cli import output
from headrace.cli.chat.screen import row, size

_CANCEL = "/cancel"
_PATIENCE_SECS = 2
"""A second Ctrl-C leaves only after this long, since people press it twice."""
_PAUSE_SECS = 1
"""Keys that are closer together belong to one message."""
_HISTORY_BYTES = 1 << 20
_SHOWN_MESSAGES = 3


class CancelTurn(Exception):
    """Ctrl-C at a prompt."""


class _Input(Vt100Input):
    @contextmanager
    def attach(self, input_ready_callback: Callable[[], None]) -> Iterator[None]:
        with super().attach(input_ready_callback):
            os.set_blocking(self.fileno(), True)  # The loop changes this, for the terminal's output and its shell too.
            yield


class _Commands(Completer):
    def __init__(self) -> None:
        self.effects: Mapping[str, str] = {}
        self.arguments: Mapping[str, Sequence[str]] = {}

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        name, space, word = document.text_before_cursor.partition(" ")
        choices, typed = (self.arguments.get(name, ()), word) if space else (self.effects, name)
        for choice in choices if name.startswith("/") else ():
            if choice.startswith(typed):
                yield Completion(choice, -len(typed), display_meta=self.effects.get(choice))


class Keyboard:
    def __init__(self, toggle: Callable[[], None]) -> None:
        """Ctrl-O calls `toggle`."""
        self.input = _Input(sys.stdin)
        self.cancelled = asyncio.Event()
        self.abandoned = asyncio.Event()
        self._cancelled_at = self._pressed_at = -math.inf
        self._last_key: Keys | str = ""
        self._toggle = toggle
        self._draft = ""
        self._waiting: deque[str | None] = deque()
        """Messages that were typed during a turn. None is Ctrl-D."""
        self._listening = ExitStack()
        self._commands = _Commands()
        self._output = Vt100_Output(output.stdout, lambda: Size(size().lines, size().columns), enable_cpr=False)
        self._messages, self._answers = self._session(_history(), self._commands), self._session(None, None)

    @property
    def typed(self) -> list[str]:
        """What waits for the turn to end."""
        draft = [self._draft[-(size().columns - 4) :]] if self._draft else []
        return [*filter(None, self._waiting), *draft][-_SHOWN_MESSAGES:]

    @property
    def may_abandon(self) -> bool:
        return self.cancelled.is_set() and monotonic() - self._cancelled_at > _PATIENCE_SECS

    def offer(self, effects: Mapping[str, str], arguments: Mapping[str, Sequence[str]]) -> None:
        """The commands to complete."""
        self._commands.effects, self._commands.arguments = effects, arguments

    async def message(self) -> str | None:
        """None after Ctrl-D."""
        self.cancelled.clear()
        self.abandoned.clear()
        if self._waiting:
            if text := self._waiting.popleft():
                output.line(f"> {text}", "cyan")
            return text
        while True:
            draft, self._draft = self._draft, ""
            try:
                return await self._read(self._messages, ANSI(row("> ", "cyan")), draft)
            except CancelTurn:
                if not self._messages.default_buffer.text:
                    output.note("Ctrl-D leaves.")

    async def pause(self) -> None:
        """Listen until the person stops typing, or the end of a word such as "today" could answer a request."""
        while True:
            self._heard(self.input.read_keys())
            if (secs := self._pressed_at + _PAUSE_SECS - monotonic()) <= 0:
                return
            await asyncio.sleep(secs)

    async def answer(self, prompt: str) -> str | None:
        """Raises `CancelTurn`."""
        with suppress(CancelTurn):
            text = await self._read(self._answers, prompt, "")
            if (text or "").strip().lower() != _CANCEL:
                return text
        self._cancel()
        raise CancelTurn

    def listen(self) -> None:
        self._listening.close()
        self._listening.enter_context(self.input.attach(lambda: self._heard(self.input.read_keys())))
        self._listening.callback(self._output.flush)
        self._listening.callback(self._output.disable_bracketed_paste)
        self._output.enable_bracketed_paste()
        self._output.flush()
        self._heard(get_typeahead(self.input))

    def stop_listening(self) -> None:
        self._listening.close()

    def _heard(self, keys: list[KeyPress]) -> None:
        for press in keys:
            match press.key:
                case Keys.ControlC:
                    self._cancel()
                case Keys.Enter if self._last_key == Keys.Escape:
                    self._draft += "\n"
                case Keys.Enter if self._draft.endswith("\\"):
                    self._draft = self._draft[:-1] + "\n"
                case Keys.Enter | Keys.ControlJ:
                    text, self._draft = self._draft, ""
                    if text.strip().lower() == _CANCEL:
                        self._cancel()
                    elif text.strip():
                        self._waiting.append(text)
                        self._messages.history.append_string(text)  # The chat may end before it is sent.
                case Keys.ControlD if not self._draft:
                    self._waiting.append(None)
                case Keys.ControlO:
                    self._toggle()
                case Keys.ControlH:
                    self._draft = self._draft[:-1]
                case Keys.ControlU:
                    self._draft = ""
                case Keys.BracketedPaste:
                    self._draft += press.data.replace("\r\n", "\n").replace("\r", "\n")
                case key if not isinstance(key, Keys):
                    self._draft += key
                case _:
                    pass
            self._last_key, self._pressed_at = press.key, monotonic()
        if self.input.closed:
            self._cancel()
            self.abandoned.set()

    def _cancel(self) -> None:
        """Messages that waited for the turn are not sent. They go back into the line."""
        if self.may_abandon:
            self.abandoned.set()
        elif not self.cancelled.is_set():
            self._cancelled_at = monotonic()
            self.cancelled.set()
        self._draft = "\n".join(filter(None, (*self._waiting, self._draft)))
        self._waiting.clear()

    async def _read(self, session: PromptSession[str], prompt: ANSI | str, draft: str) -> str | None:
        try:
            return await session.prompt_async(prompt, default=draft, handle_sigint=False, set_exception_handler=False)
        except EOFError:
            return None

    def _session(self, history: History | None, completer: Completer | None) -> PromptSession[str]:
        keys = KeyBindings()
        keys.add("c-o")(lambda _: self._toggle())
        keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))

        @keys.add("enter", filter=~is_searching)
        def _(event: KeyPressEvent) -> None:
            buffer = event.current_buffer
            if buffer.document.text_before_cursor.endswith("\\"):
                buffer.delete_before_cursor()
                buffer.insert_text("\n")
            else:
                buffer.validate_and_handle()

        session: PromptSession[str] = PromptSession(
            multiline=True,
            prompt_continuation="  ",
            history=history,
            completer=completer,
            complete_while_typing=Condition(lambda: session.default_buffer.text.startswith("/")),
            key_bindings=keys,
            color_depth=ColorDepth.DEPTH_4_BIT if output.has_colour(output.stdout) else ColorDepth.DEPTH_1_BIT,
            interrupt_exception=CancelTurn,
            input=self.input,
            output=self._output,
        )
        return session


def _history() -> History:
    """Only its owner can read it, and when it is full its older half goes."""
    path = home() / "chat_history"
    home().mkdir(mode=0o700, parents=True, exist_ok=True)
    path.touch(mode=0o600)
    if path.stat().st_size > _HISTORY_BYTES:
        path.write_bytes(path.read_bytes()[-_HISTORY_BYTES // 2 :].partition(b"\n\n")[2])
    return FileHistory(path)
