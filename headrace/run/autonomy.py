"""Which calls an autonomy preset lets run without asking."""

from typing import Any

import msgspec

from headrace.messages.autonomy import PRESETS, RATE, RISKS, Autonomy, Rating, Risk
from headrace.messages.history import ToolResult
from headrace.messages.revision import Plan, Route
from headrace.run.arguments import ValidCall

_CEILINGS: dict[Autonomy, Risk] = {"conservative": "read_only", "balanced": "medium", "auto-accept": "high"}


def stricter(*presets: Autonomy | None) -> Autonomy | None:
    return min(filter(None, presets), key=PRESETS.index, default=None)


def preset(plan: Plan) -> Autonomy | None:
    chosen = plan.behaviour.autonomy
    return "balanced" if chosen == "auto-accept" and plan.workspace.policy.backend == "local" else chosen


def needs_rating(plan: Plan, call: ValidCall) -> bool:
    return call.route.rated and preset(plan) in _CEILINGS


def rating_call(call_id: str, call: ValidCall) -> ValidCall:
    judged: dict[str, Any] = {name: value for name, value in call.arguments.items() if name in ("command", "path")}
    return ValidCall(call_id, RATE, Route("executor", True, True), {"tool": call.tool, "arguments": judged})


def rating_in(result: ToolResult) -> Rating:
    try:
        return msgspec.json.decode(result.text, type=Rating)
    except msgspec.DecodeError:
        return Rating("destructive", "it could not be rated")


def objection(plan: Plan, call: ValidCall, rating: Rating | None) -> str | None:
    """Why the preset wants a person to approve the call. A call that asks a person needs no leave to do so."""
    level = preset(plan)
    if level is None or level == "yolo" or call.tool in ("ask_human", "request_approval"):
        return None
    if level == "ask":
        return "Autonomy `ask` asks before every call."
    risk = rating.risk if rating else call.route.risk
    if RISKS.index(risk) <= RISKS.index(_CEILINGS[level]):
        return None
    fallen = "" if level == plan.behaviour.autonomy else ", which stands in for `auto-accept` without a sandbox,"
    because = f": {rating.reason}" if rating else ""
    return f"Its risk is {risk}{because}. Autonomy `{level}`{fallen} asks above {_CEILINGS[level]}."
