"""Put your own order system in place of the two dicts."""

from typing import Annotated

from msgspec import Meta

import headrace

ORDERS = {
    "A-1": {"item": "Sencha, 100 g", "paid": 12, "status": "delivered"},
    "A-2": {"item": "Cast-iron teapot", "paid": 140, "status": "lost in transit"},
}
REFUNDS: dict[str, tuple[str, int]] = {}


def refunded(order_id: str) -> int:
    return sum(amount for order, amount in REFUNDS.values() if order == order_id)


@headrace.tool(reads_only=True, replay_safe=True)
def find_order(order_id: str) -> dict[str, object]:
    """Look up an order by its id, such as A-1. Amounts are in dollars."""
    if order_id not in ORDERS:
        raise LookupError(f"There is no order {order_id}.")
    return ORDERS[order_id] | {"refunded": refunded(order_id)}


def is_large(order_id: str) -> bool:
    """By the order and not by the amount, or many small refunds would pass."""
    return order_id in ORDERS and ORDERS[order_id]["paid"] > 50


# The idempotency key makes a second start harmless, so the call may run again after a crash.
@headrace.tool(replay_safe=True, approval=is_large)
def refund(order_id: str, amount: Annotated[int, Meta(gt=0)], scope: headrace.Scope) -> str:
    """Refund some or all of an order. A manager decides on orders of more than $50."""
    if scope.idempotency_key not in REFUNDS:
        if refunded(order_id) + amount > find_order(order_id)["paid"]:
            raise ValueError("That is more than the customer paid.")
        REFUNDS[scope.idempotency_key] = order_id, amount
    return f"Refunded ${amount} for {order_id}."
