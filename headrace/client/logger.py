"""The activity logger: one record for each entry that is stored while it runs."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from headrace.client import activity
from headrace.errors import HeadraceError
from headrace.messages import entries
from headrace.messages.base import encode
from headrace.messages.live import Delta
from headrace.store.deployment import Deployment

NAME = "headrace.activity"

_RETRY_SECS = 2
_DETAIL_CHARS = 2000


@asynccontextmanager
async def logging_to(deployment: Deployment, logger: logging.Logger, run: str | None) -> AsyncIterator[None]:
    async def follow(cursor: str) -> None:
        while True:
            try:
                async with aclosing(activity.activity(deployment, run, cursor, follow=True)) as events:
                    async for event in events:
                        cursor = event.cursor
                        if not isinstance(event.body, Delta):
                            _log(logger, event.run_id, event.body)
            except HeadraceError as error:
                logger.warning("Activity cannot be followed at the moment. %s", error)
                await asyncio.sleep(_RETRY_SECS)

    following = asyncio.create_task(follow(await activity.present(deployment, run)))
    try:
        yield
    finally:
        following.cancel()
        await asyncio.gather(following, return_exceptions=True)


def _log(logger: logging.Logger, run: str, body: entries.Body) -> None:
    """What people, models and tools wrote is logged only at the debug level."""
    kind = body.__struct_config__.tag
    level, facts = _facts(body)
    line = " ".join([str(kind), *(f"{name}={value!r}" for name, value in facts.items() if value is not None)])
    if logger.isEnabledFor(logging.DEBUG):
        line += f" {encode(body).decode()[:_DETAIL_CHARS]!r}"
    logger.log(level, "run %s: %s", run, line, extra={"run_id": run, "entry_type": kind})


def _facts(body: entries.Body) -> tuple[int, dict[str, object]]:
    match body:
        case entries.Submitted():
            return logging.INFO, {"task": body.task_id, "agent": body.plan.agent, "command": body.command}
        case entries.Replied():
            tokens = body.usage.input_tokens + body.usage.output_tokens
            return logging.INFO, {"call": body.call, "model": body.model, "tokens": tokens}
        case entries.CallTool():
            return logging.INFO, {"call": body.call, "tool": body.tool}
        case entries.Returned():
            return logging.INFO, {"call": body.call, "error": body.is_error or None, "exit_code": body.exit_code}
        case entries.Answered():
            return logging.INFO, {"request": body.request_id, "approved": body.approved, "by": body.principal}
        case entries.Reported(result):
            level = logging.WARNING if result.state == "failed" else logging.INFO
            return level, {"task": result.task_id, "state": result.state, "reason": result.reason}
        case entries.Moved():
            return logging.INFO, {"revision": body.plan.revision}
        case entries.CancelRequested() | entries.Retired():
            return logging.INFO, {}
        case entries.Failed() | entries.Unknown():
            return logging.WARNING, {"call": body.call}
        case _:
            return logging.DEBUG, {}
