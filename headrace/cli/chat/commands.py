"""What a line that is typed does: it is a message, or one of these commands."""

import re
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial

from anyio import to_thread

from headrace.bridges.chat.wording import MENU
from headrace.cli import in_place, output
from headrace.cli.chat import settings
from headrace.cli.chat.session import Session
from headrace.cli.chat.terminal import Leave
from headrace.cli.conversation import can_retry
from headrace.errors import HeadraceError, UsageError
from headrace.messages.wire import MAX_TEXT_BYTES, Command
from headrace.store.runs import load

_COMMAND = re.compile(r"/([a-z]+)(?:\s+(.*))?", re.IGNORECASE | re.DOTALL | re.ASCII)
_KEYS = (
    ("Ctrl-C", "cancels the turn, or clears the line"),
    ("Ctrl-O", "folds or unfolds tool calls"),
    ("Alt-Enter", "starts a new line, as does Enter after a backslash"),
    ("Up, Ctrl-R", "go through and search earlier messages"),
    ("Ctrl-D", "leaves"),
)


@dataclass(frozen=True, slots=True)
class _Command:
    usage: str
    """What follows its name."""
    effect: str
    act: Callable[[Session, str], Awaitable[None]]
    needs_run: bool = False


async def converse(session: Session) -> int:
    """Until the input ends. At a terminal a turn that went wrong has been seen, and does not set the exit status."""
    line, terminal = session.line, session.terminal
    try:
        if terminal:
            revision = await line.revision()
            about = (revision.name, revision.config.model, f"in {line.workspace}" if line.workspace else None)
            output.note(f"{', '.join(filter(None, about))}. /help lists the commands, and Ctrl-D leaves.\n")
            terminal.keyboard.offer({f"/{name}": each.effect for name, each in _COMMANDS.items()}, _ARGUMENTS)
        if line.is_open:
            await session.take_up()
        while (text := await (terminal.message() if terminal else _next_line())) is not None:
            try:
                await _obey(session, text)
            except HeadraceError as error:
                output.error(str(error))
                session.status = error.exit_code
            if terminal and text.strip():
                output.line()
    except Leave as leave:
        if leave.status:
            return leave.status
    return 0 if terminal else session.status


async def _next_line() -> str | None:
    if sys.stdin.isatty():
        output.write("> ", sys.stderr)
    data = await to_thread.run_sync(sys.stdin.buffer.readline, MAX_TEXT_BYTES + 1, abandon_on_cancel=True)
    if len(data) > MAX_TEXT_BYTES:
        raise UsageError(f"A line on stdin is over the limit of {MAX_TEXT_BYTES:,} bytes. Shorten it.")
    try:
        return data.decode("utf-8-sig").rstrip("\r\n") if data else None
    except UnicodeDecodeError as error:
        raise UsageError(f"A line on stdin is not UTF-8 text (see its byte {error.start}).") from None


async def _obey(session: Session, text: str) -> None:
    if not (given := _COMMAND.fullmatch(text.rstrip())):
        if text.strip():
            await session.say(text)
        return
    name, words = given[1].lower(), given[2] or ""
    if not (command := _COMMANDS.get("exit" if name == "quit" else name)):
        advice = "".join(f" Did you mean /{each}?" for each in get_close_matches(name, _COMMANDS, 1))
        raise UsageError(f"There is no command /{name}.{advice} To send it as a message, put a space before it.")
    if words and not command.usage:
        raise UsageError(f"/{name} takes no further words.")
    if command.needs_run and not session.line.is_open:
        raise UsageError("There is no conversation here yet.")
    await command.act(session, words)


async def _order(command: Command, session: Session, _: str) -> None:
    line = session.line
    if command == "retry" and not can_retry((await load(line.client.deployment, line.run))[0]):
        raise UsageError("The last turn did not fail and was not cancelled, so there is nothing to retry.")
    await session.say("", command)


async def _new(session: Session, text: str) -> None:
    line = session.line
    if line.is_open:
        output.note(f"The one before goes on with: headrace chat --resume {line.run}{line.target.flags}")
    await session.begin_anew()
    output.note("This is a new conversation.")
    if text:
        await session.say(text)


async def _cancel(session: Session, _: str) -> None:
    if not (session.line.is_open and await session.cancel()):
        raise UsageError("Nothing is in progress.")


async def _diff(session: Session, _: str) -> None:
    if found := await session.changes():
        in_place.show_diff(session.line.target, session.line.run, found, whole=True)
    else:
        output.note("This conversation has changed no file.")


async def _undo(session: Session, words: str) -> None:
    if not session.line.workspace:
        raise UsageError("This conversation has files of its own, and has changed none of yours.")
    if unknown := set(words.split()).difference(_ARGUMENTS["/undo"]):
        raise UsageError(f"/undo takes --skip-conflicts or --force, and not {unknown.pop()}.")
    await session.undo(skip="--skip-conflicts" in words, force="--force" in words)


async def _unfold(session: Session, words: str) -> None:
    if not session.terminal:
        raise UsageError("Tool calls are folded only at a terminal.")
    session.terminal.view.unfold(words)


async def _help(session: Session, _: str) -> None:
    commands = [(f"/{name} {each.usage}", each.effect) for name, each in _COMMANDS.items()]
    output.table([*commands, *((("", ""), *_KEYS) if session.terminal else ())])


async def _exit(session: Session, _: str) -> None:
    raise Leave(0)


_COMMANDS = {
    "new": _Command("[TEXT]", MENU["new"], _new),
    "clear": _Command("", MENU["clear"], partial(_order, "clear"), needs_run=True),
    "compact": _Command("", MENU["compact"], partial(_order, "compact"), needs_run=True),
    "cancel": _Command("", MENU["cancel"], _cancel),
    "retry": _Command("", MENU["retry"], partial(_order, "retry"), needs_run=True),
    "test": _Command("", "runs the tests, with no model", partial(_order, "test")),
    "build": _Command("", "runs the build, with no model", partial(_order, "build")),
    "diff": _Command("", "shows what this conversation has changed", _diff, needs_run=True),
    "undo": _Command("[--force]", "takes back its changes in place", _undo, needs_run=True),
    "unfold": _Command("[N|all]", "shows a tool call whole, by default the last", _unfold),
    "config": _Command("[validate|edit]", "shows, checks or edits the settings files", settings.config),
    "settings": _Command("[KEY [VALUE]]", "shows or changes the model, budgets, theme and more", settings.settings),
    "help": _Command("", MENU["help"], _help),
    "exit": _Command("", "leaves", _exit),
}
_ARGUMENTS = {
    "/undo": ["--skip-conflicts", "--force"],
    "/unfold": ["all"],
    "/config": ["validate", "edit"],
    "/settings": list(settings.KEYS),
}
