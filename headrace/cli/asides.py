"""Words for the entries that are neither a message nor a tool's call."""

from textwrap import shorten

from headrace.messages import entries
from headrace.messages.base import encode
from headrace.run.files import UNSAVED
from headrace.run.hooks import LOST
from headrace.run.people import verdict as decision


def aside(body: entries.Body) -> str | None:
    match body:
        case entries.Answered() if body.approved is None:
            by = f" by {body.principal}" if body.principal else ""
            return f"{body.request_id}: Answered{by}: {body.text}"
        case entries.Answered():
            return f"{body.request_id}: {decision(body)}"
        case entries.Tell(fact=entries.Submitted() as task):
            return f"{task.plan.agent} starts as run {body.run}: {task.text}"
        case entries.ChildReported(result=result):
            said = result.error or result.response
            return f"{result.agent} (run {result.run_id}) {result.state}{f': {said}' if said else '.'}"
        case entries.Moved():
            return f"Moved to revision {body.plan.revision}."
        case entries.Retired():
            return "Retired."
        case _:
            return None


def of_files(body: entries.Body) -> str:
    """What a call's outcome says of the workspace, beyond the snapshot that it took."""
    if not (isinstance(body, entries.Returned | entries.Hooked | entries.Located) and body.saved):
        return ""
    unsaved = body.saved.files.unsaved
    notes = (body.saved.restored, unsaved and UNSAVED.format(unsaved))
    return "\n".join(note.removeprefix("[").removesuffix("]") for note in notes if note)


def hook_verdict(order: entries.CallHook, outcome: entries.Hooked | entries.Unknown) -> str:
    hook, event = order.hook, order.event
    said = outcome if isinstance(outcome, entries.Hooked) else entries.Hooked(order.call, "failed", LOST)
    words = {
        "allow": "passes.",
        "block": f"{'blocks' if hook.vetoes else 'objects'}. {said.reason}",
        "modify": f"changes the arguments to {encode(said.arguments).decode()}",
        "failed": f"failed{', and so blocks' * (hook.on_failure == 'block')}. {said.reason}",
    }
    about = event.command or event.file_path or event.tool_name
    on = f"{event.event}: {shorten(about[:1000], 80, placeholder='...')}" if about else event.event
    return f"Hook {hook.name} ({on}) {words[said.decision]}\n{said.context}"


def verdict(order: entries.CallBack, decided: entries.Decided) -> str | None:
    """What a callback changed, if anything."""
    match order.callback:
        case "on_complete" if decided.text:
            return f"on_complete sends the model back: {decided.text}"
        case "repair" if decided.tool_call:
            return f"repair makes the call {decided.tool_call.name} {decided.tool_call.arguments}"
        case "stop" if decided.yes:
            return f"The stop condition {order.text} holds."
        case "choose" if decided.text:
            return f"choose picks {decided.text}."
        case "prepare_step" if decided.edits or decided.model or decided.generation:
            changes = {"history": decided.edits, "model": decided.model, "settings": decided.generation}
            return f"prepare_step changes the {' and the '.join(name for name, given in changes.items() if given)}."
        case _:
            return None
