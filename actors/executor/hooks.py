"""A shell hook, and finding the file that a call is about. Both happen in the run's sandbox."""

from collections.abc import Awaitable, Callable

import msgspec
from msgspec.structs import replace

from headrace.actors import hook_replies
from headrace.messages.base import encode
from headrace.messages.entries import CallHook, Failed, Hooked, Locate, Located, Outcome, Unknown
from headrace.messages.hooks import MAX_REPLY_BYTES, Shell
from headrace.sandbox_agents import wire

MAX_VARIABLE_BYTES = 120_000
"""The kernel takes a little more."""
_VETO = 2
_SPARE_SECS = 5
"""The hook's own timeout comes first."""
_LOCATE_SECS = 30

Perform = Callable[[wire.Action, float], Awaitable[wire.Done | wire.Refused | None]]


async def run_hook(order: CallHook, spec: wire.Spec, home: str, perform: Perform) -> Outcome:
    outcome = await _run(order, spec, perform)
    return replace(outcome, home=home) if isinstance(outcome, Hooked) else outcome


async def _run(order: CallHook, spec: wire.Spec, perform: Perform) -> Outcome:
    hook, event = order.hook, replace(order.event, cwd=spec.workspace)
    assert isinstance(hook.action, Shell)
    assert hook.action.command
    variables = {}
    for name, value in {
        "HEADRACE_HOOK_EVENT": event.event,
        "HEADRACE_PROJECT_ROOT": event.cwd,
        "HEADRACE_SESSION_ID": event.session_id,
        "HEADRACE_TOOL_NAME": event.tool_name,
        "HEADRACE_FILE_PATH": event.file_path,
        "HEADRACE_COMMAND": event.command,
    }.items():
        if value is not None and "\0" not in value and len(value.encode()) <= MAX_VARIABLE_BYTES:
            variables[name] = value
        elif value is not None and hook.vetoes:  # A guard that reads the variable would pass what it never saw.
            why = f"What is over {MAX_VARIABLE_BYTES:,} bytes or holds a NUL character cannot be checked in {name}."
            return Hooked(order.call, "block", why)

    script = wire.Script(
        hook.action.command, encode(event) + b"\n", variables, hook.timeout_secs, MAX_REPLY_BYTES + 1, hook.vetoes
    )
    match await perform(script, hook.timeout_secs + _SPARE_SECS):
        case wire.Refused(cause):
            return Failed(order.call, "sandbox_failed", cause)
        case wire.Done(text, is_error=True):
            return hook_replies.failed(order, text)
        case wire.Done(text):
            return _decision(order, msgspec.json.decode(text.partition("\n")[0], type=wire.Exit))
        case _:
            return Unknown(order.call)


def _decision(order: CallHook, ended: wire.Exit) -> Hooked:
    said = ended.stderr[:MAX_REPLY_BYTES].decode(errors="replace").strip()
    if ended.status is None:
        return hook_replies.timed_out(order)
    if ended.status == _VETO:
        return Hooked(order.call, "block", said)
    if ended.status:
        how = f"exit status {ended.status}" if ended.status > 0 else f"signal {-ended.status}"
        return hook_replies.failed(order, f"It ended with {how}. {said}")
    return hook_replies.decision(order, ended.stdout)


async def locate(order: Locate, action: wire.Action | None, spec: wire.Spec, home: str, perform: Perform) -> Outcome:
    """With no `action` the arguments are not valid, and so the call is about no file."""
    if not isinstance(action, wire.FileAction):
        return Located(order.call, spec.workspace, home=home)
    match await perform(wire.Preview(action), _LOCATE_SECS):
        case wire.Refused(cause):
            return Failed(order.call, "sandbox_failed", cause)
        case wire.Done(text, is_error=False):
            found = msgspec.json.decode(text.partition("\n")[0], type=wire.Found)
            return Located(order.call, spec.workspace, found.paths, found.diff, home)
        case _:
            return Unknown(order.call)
