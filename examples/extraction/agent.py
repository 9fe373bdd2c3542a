"""Turns the text of an invoice into an `Invoice`, which is the `output` of the result."""

from dataclasses import dataclass
from datetime import date

import headrace


@dataclass
class Line:
    item: str
    cents: int


@dataclass
class Invoice:
    seller: str
    issued: date
    lines: list[Line]
    total_cents: int


def adds_up(scope: headrace.Scope, answer: str) -> str | None:
    """The schema checks the shape. This checks the sums, and sends the model back if they are wrong."""
    invoice = scope.history[-1].reply.output
    total = sum(line["cents"] for line in invoice["lines"])
    if total != invoice["total_cents"]:
        return f"The lines add up to {total}, and not to the total. Read the invoice again."
    return None


agent = headrace.Agent(
    instructions="Extract the invoice from the message. List tax and shipping as lines.",
    output=Invoice,
    on_complete=adds_up,
    active_tools=[],
)
