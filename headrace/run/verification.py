"""The end of a turn: running the checks that its settings demand, and binding its evidence to what it delivers."""

from collections.abc import Iterable

import msgspec

from headrace.messages.base import encode
from headrace.messages.fences import tagged
from headrace.messages.history import Note, ToolCall
from headrace.messages.verification import DELIVER, Check, Delivery, Verification
from headrace.run import budgets, evidence, people
from headrace.run.arguments import ValidCall
from headrace.run.proof import Proof
from headrace.run.state import Ending, Flow, Run, Turn
from headrace.run.tools import UNAPPROVED, run_own
from headrace.run.workers import ERRAND, MOVED, call_tool, open_proof

FAILED = "verification_failed"
NO_CHECKS = Ending(
    "failed",
    "no_checks",
    "There is no check to run: no manifest in the workspace implies one. Set `test` or `build` under [verification].",
)
_MAX_OUTPUT_CHARS = 8000
_MAX_DETAIL_CHARS = 500
_MEND = "The turn cannot end until these checks pass. Mend the cause, and then give your whole answer again."


def command(run: Run, turn: Turn) -> Flow[Ending]:
    """A turn that only runs a lane, or both."""
    proof = turn.proof
    assert proof
    yield from open_proof(run, turn)
    wanted = {"test": proof.lanes.test, "build": proof.lanes.build}.get(str(turn.task.command), proof.lanes.commands)
    if not wanted:
        turn.proof = None
        return turn.ending or NO_CHECKS
    proof.demanded.update(wanted)
    yield from _run_checks(run, turn, proof, wanted)
    return turn.ending or Ending("completed", "verified")


def sends_back(run: Run, turn: Turn) -> Flow[bool]:
    """Run what the settings demand. True if the model has been given failures to mend."""
    proof = turn.proof
    if proof is None or not (proof.policy.require or (proof.policy.after_edit != "off" and proof.has_worked)):
        return False
    yield from open_proof(run, turn)
    if not proof.lanes.commands:
        return False
    yield from _deliver(run, turn, proof)
    wanted = proof.lanes.commands if proof.policy.require else proof.lanes.test or proof.lanes.build
    allowed = proof.policy.after_edit == "on" or "ask_human" in turn.plan.routes  # Or else nobody can be asked.
    if turn.ending or not (proof.policy.require or (allowed and proof.delivery and proof.delivery.edited)):
        return False
    proof.demanded.update(wanted)
    if due := [command for command in wanted if _is_due(proof.check(command))]:
        if proof.policy.require or proof.policy.after_edit == "on" or (yield from _agreed(run, turn, due)):
            yield from _run_checks(run, turn, proof, due)
        else:
            proof.unrun |= dict.fromkeys(due, ("skipped", "user_skipped", None))
            proof.delivery = None  # The answer may have taken days.
    mendable = [check for check in map(proof.check, wanted) if _is_mendable(check)]
    if not (proof.policy.require and mendable) or turn.ending or turn.concluding or budgets.exhausted(run, turn):
        return False
    if turn.continuations >= turn.behaviour.limits.max_continuations:
        return False
    turn.continuations += 1
    proof.delivery = None
    run.history.append(Note("\n\n".join([_MEND, *(_failure(proof, check) for check in mendable)])))
    return True


def conclude(run: Run, turn: Turn, ending: Ending) -> Flow[Ending]:
    """After the last hook, since hooks can write files."""
    proof = turn.proof
    if proof is None:
        return ending
    if turn.behaviour.hooks:
        proof.delivery = None
    if ending.state != "cancelled" and (proof.has_worked or proof.demanded):
        yield from _deliver(run, turn, proof)
        ending = (ending.state == "completed" and turn.ending) or ending
    verification = proof.verification()
    if ending.state != "completed" or not (proof.policy.require or not turn.is_message):
        return ending
    if verification is None:
        return ending if turn.task.parent else Ending("failed", NO_CHECKS.reason, NO_CHECKS.error, ending.response)
    if verification.status == "fresh":
        return ending
    return Ending("failed", FAILED, _shortfall(proof, verification), ending.response)


def _run_checks(run: Run, turn: Turn, proof: Proof, commands: Iterable[str]) -> Flow[None]:
    """A check that regenerates an input is no evidence, and makes those before it stale, so those get another go."""
    for _ in range(2):
        for line in commands:
            if turn.ending:
                return
            yield from _run_check(run, turn, proof, line)
        yield from _deliver(run, turn, proof)
        checks = [proof.check(line) for line in proof.lanes.commands if line in proof.demanded]
        commands = [check.command for check in checks if check.status == "stale" and check.command not in proof.unrun]


def _run_check(run: Run, turn: Turn, proof: Proof, line: str) -> Flow[None]:
    proof.delivery, call_id = None, run.next_id()
    result = yield from run_own(run, turn, call_id, ToolCall("bash", encode({"command": line}).decode()))
    latest = proof.latest(line)
    if turn.ending or (latest and (latest.last.call == call_id or latest.refused)):
        return
    if result.text.startswith(UNAPPROVED):
        proof.unrun[line] = ("skipped", "user_skipped", None)
    elif result.text == MOVED:
        proof.unrun[line] = ("blocked", "interrupted", None)
    else:  # Vetoed, or changed into a command that is no check.
        proof.unrun[line] = ("blocked", "hook_blocked", result.text[-_MAX_DETAIL_CHARS:])


def _deliver(run: Run, turn: Turn, proof: Proof) -> Flow[None]:
    if proof.delivery or turn.ending:
        return
    call = ValidCall(run.next_id(), DELIVER, ERRAND, msgspec.to_builtins(proof.awaited()))
    _, result = yield from call_tool(run, turn, call)
    if not turn.ending:
        proof.deliver(evidence.answer_in(result, Delivery) or Delivery(edited=True, error=result.text))


def _agreed(run: Run, turn: Turn, commands: list[str]) -> Flow[bool]:
    call = ValidCall(run.next_id(), DELIVER, ERRAND, {})
    prompt = f"This turn has changed files. Run {' and '.join(f'`{each}`' for each in commands)} before it ends?"
    answer = yield from people.decision(run, turn, people.raise_request(run, turn, call, "approval", prompt))
    return bool(answer and answer.approved)


def _is_due(check: Check) -> bool:
    """A failure on these very files needs no repeating."""
    if check.reason == "no_tests":
        return False
    return check.status in ("stale", "skipped") or check.reason in ("interrupted", "hook_blocked")


def _is_mendable(check: Check) -> bool:
    if check.reason == "environment_blocked":  # The model may be able to install what it lacks.
        return bool(check.exit_code)
    return check.status == "failed" or check.reason in ("repeated_deterministic_failure", "changed_during")


def _failure(proof: Proof, check: Check) -> str:
    record = proof.latest(check.command)
    output = record.output[-_MAX_OUTPUT_CHARS:] if record else ""
    return check.described() + (f"\n{tagged('untrusted_output', output)}" if output else "")


def _shortfall(proof: Proof, verification: Verification) -> str:
    short = [c for c in verification.checks if c.status != "fresh" and (c.agent or c.command in proof.demanded)]
    return f"Not every check is fresh. {'; '.join(check.described() for check in short)}."
