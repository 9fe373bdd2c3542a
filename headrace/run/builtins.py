"""The tools that the run logic carries out itself."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from headrace.messages.history import ToolResult
from headrace.run import budgets, people
from headrace.run.arguments import ValidCall, invalid, invalid_arguments, not_run
from headrace.run.children import as_text, run_child
from headrace.run.state import Flow, Run, Turn
from headrace.run.workers import NOT_RUN

_Text = Annotated[str, Meta(min_length=1, max_length=20_000)]


class Arguments(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class AskHuman(Arguments, frozen=True):
    """Ask the person a question and wait for the answer. Do so only when you cannot go on without it."""

    question: _Text
    options: Annotated[tuple[Annotated[str, Meta(max_length=200)], ...], Meta(max_length=25)] | None = None


class RequestApproval(Arguments, frozen=True):
    """Ask a person to approve an action that is hard to undo, and wait for the decision."""

    action: _Text


class LoadSkill(Arguments, frozen=True):
    """Load a skill's full instructions. They stay with you until you unload it."""

    name: str


class UnloadSkill(Arguments, frozen=True):
    """Unload a skill that you no longer need."""

    name: str


class Delegate(Arguments, frozen=True):
    task: Annotated[str, Meta(min_length=1, description="The whole task. The agent sees nothing else.")]


HUMAN_TOOLS: dict[str, type[Arguments]] = {"ask_human": AskHuman, "request_approval": RequestApproval}
SKILL_TOOLS: dict[str, type[Arguments]] = {"load_skill": LoadSkill, "unload_skill": UnloadSkill}


def carry_out(run: Run, turn: Turn, call: ValidCall, ways: int) -> Flow[ToolResult]:
    """`ways` is how many child runs start beside each other."""
    try:
        kind = Delegate if call.route.role == "agent" else (HUMAN_TOOLS | SKILL_TOOLS)[call.tool]
        arguments = msgspec.convert(call.arguments, kind)
    except msgspec.ValidationError as error:
        return invalid(invalid_arguments(error))
    match arguments:
        case AskHuman():
            return (yield from people.ask(run, turn, call, "question", arguments.question, arguments.options or ()))
        case RequestApproval():
            return (yield from people.ask(run, turn, call, "approval", arguments.action, ()))
        case LoadSkill(name) | UnloadSkill(name) if name not in turn.plan.skills:
            return invalid(f"There is no skill {name!r}. The skills are: {', '.join(turn.plan.skills)}.")
        case LoadSkill(name):
            run.skills[name] = None
            return ToolResult(f"The skill {name} is loaded.")
        case UnloadSkill(name):
            run.skills.pop(name, None)
            return ToolResult(f"The skill {name} is unloaded.")
        case _:
            assert isinstance(arguments, Delegate)
            if ending := budgets.exhausted(run, turn, steps=False):
                turn.end(ending)
            result = yield from run_child(run, turn, call.id, call.tool, arguments.task, ways=ways)
            if result is None:
                return not_run(NOT_RUN)
            if result.state != "completed":
                return ToolResult(
                    f"{call.tool} {result.state} ({result.reason}). {result.error or ''}".strip(), "failed"
                )
            checked = result.verification and result.verification.files and result.verification.described()
            return ToolResult(as_text(result) + (f"\n\n[The status of its checks: {checked}.]" if checked else ""))
