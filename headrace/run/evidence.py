"""How a turn's calls open its proof and add to it, and what the model is told of that."""

from typing import TypeVar

import msgspec
from msgspec import structs

from headrace.messages.entries import Outcome, Returned
from headrace.messages.fences import tagged
from headrace.messages.history import ToolResult
from headrace.messages.revision import Workspace
from headrace.messages.verification import DELIVER, OPEN, Checking, Execution, Lanes, Opening
from headrace.run.arguments import ValidCall
from headrace.run.files import workspace_now
from headrace.run.proof import Proof
from headrace.run.state import Run, Turn

T = TypeVar("T")

_HOW = (
    "These commands check the work. The result of this turn says whether they passed on the files as you leave them, "
    "whatever you write. One counts only if it is the whole of a `bash` call: no pipe, `;`, `||`, variable, other "
    "folder or argument that selects tests. An edit, `git add` or `git commit` after it makes it stale."
)


def begin(run: Run, turn: Turn) -> None:
    """A retry is the same message, and keeps its lanes and its evidence."""
    policy, active = turn.behaviour.verification, turn.behaviour.active_tools
    if turn.task.command == "retry" and run.last_turn and (proof := run.last_turn.proof) and proof.policy == policy:
        proof.is_opening, proof.delivery, proof.unrun, proof.stages = False, None, {}, []
        turn.proof = proof
        return
    if not (active is None or "bash" in active or policy.require or policy.after_edit != "off"):
        # What a manifest says to run must not become a way to run commands for an agent that has none.
        policy = structs.replace(policy, test=policy.test or (), build=policy.build or ())
    turn.proof = Proof(policy, turn.plan.workspace.in_place is not None)


def evident_opening(run: Run, turn: Turn, proof: Proof) -> Opening | None:
    """Where no executor need be asked: no lane is wanted, or the workspace is yet to be made and will be empty."""
    if proof.policy.test == proof.policy.build == ():
        return Opening()
    files = workspace_now(run, turn)
    return Opening(proof.lanes) if files == Workspace(files.policy, skills=files.skills) else None


def checking(turn: Turn, call: ValidCall) -> Checking | None:
    proof = turn.proof
    if proof is None or call.route.role != "executor":
        return None
    wanted = call.tool in (OPEN, DELIVER) or (call.tool == "bash" and proof.opening and proof.lanes.commands)
    return proof.checking() if wanted else None


def act(turn: Turn, call: ValidCall) -> None:
    if turn.proof and not call.route.reads_only:
        turn.proof.acts += 1
        turn.proof.delivery = None


def note(turn: Turn, call: ValidCall, outcome: Outcome, started: bool) -> None:
    if not (proof := turn.proof):
        return
    if isinstance(outcome, Returned) and outcome.check and checking(turn, call):
        proof.delivery = None
        if outcome.check.command in proof.lanes.commands:
            proof.add(outcome.check, outcome.text)
        return
    act(turn, call)
    command = call.arguments.get("command") if call.tool == "bash" else None
    if started and not isinstance(outcome, Returned) and isinstance(command, str) and command in proof.lanes.commands:
        proof.add(Execution(call=call.id, command=command, spelled=command, end="lost"))


def briefing(lanes: Lanes) -> str:
    listed = "\n".join(f"{lane}: {command}" for command, lane in lanes.commands.items())
    return tagged("checks", f"{_HOW}\n{listed}") if listed else ""


def told(turn: Turn, result: ToolResult) -> ToolResult:
    """Configured lanes are in the system prompt. Detected ones come with a result, which keeps the prompt's cache."""
    proof = turn.proof
    if not (proof and proof.opening) or proof.told:
        return result
    proof.told = True
    if proof.lanes == proof.policy.configured:
        return result
    return structs.replace(result, text=f"{result.text}\n\n{briefing(proof.lanes)}")


def answer_in(result: ToolResult, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(result.text, type=kind)
    except msgspec.DecodeError:
        return None
