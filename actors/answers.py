"""Moves each message on the answers subject into its run's journal."""

import logging

import msgspec

from headrace.bus.queues import Delivery, Queue
from headrace.errors import UsageError
from headrace.locks import KeyedLock
from headrace.messages.wire import Answer
from headrace.store import runs
from headrace.store.deployment import Deployment

log = logging.getLogger("headrace")

_WINDOW = 64


def queue(deployment: Deployment) -> Queue:
    lock = KeyedLock()

    async def handle(delivery: Delivery) -> None:
        try:
            answer = msgspec.json.decode(delivery.stored.data, type=Answer)
            async with lock(answer.run_id):
                await runs.answer(deployment, answer)
        except (UsageError, msgspec.DecodeError, UnicodeError, RecursionError) as error:
            await refuse(delivery, error)

    async def refuse(delivery: Delivery, error: Exception) -> None:
        """An answer has no result of its own, so whoever listens is told."""
        log.warning("Answer %d was refused: %s", delivery.stored.seq, error)
        await deployment.bus.send(
            deployment.names.refusal(delivery.stored.seq), msgspec.json.encode({"error": str(error)})
        )

    return Queue(deployment.names.answer_stream, "answers", deployment.names.answers, handle, refuse, _WINDOW)
