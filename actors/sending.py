"""What a supervisor sends beyond the run's own journal."""

from headrace import subjects
from headrace.messages.base import encode
from headrace.messages.entries import ChildReported, Closed, Order, Reported, Submitted, Tell, Woke
from headrace.messages.live import Stop
from headrace.store.deployment import Deployment
from headrace.store.results import publish_result

_TOLD_ON: dict[type, str] = {
    Submitted: subjects.INBOX_LANE,
    ChildReported: subjects.CHILDREN_LANE,
    Woke: subjects.CLOCK_LANE,
}


async def before(deployment: Deployment, order: Order | Closed, trace: str | None = None) -> None:
    """What an order puts elsewhere goes first, at least once. The order then says that it is there."""
    if isinstance(order, Reported) and not order.private:
        await publish_result(deployment, order.result)
    elif isinstance(order, Tell):
        lane = _TOLD_ON.get(type(order.fact), subjects.CONTROL_LANE)
        await deployment.journal.push(order.run, lane, order.fact, trace=trace)


async def stop(deployment: Deployment, run: str, lane: str, call: str) -> None:
    role, pool = subjects.role_and_pool(lane)
    await deployment.bus.send(deployment.names.stop(role, pool), encode(Stop(run, call)))
