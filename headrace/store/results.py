"""Results: published for everyone, and found again by task."""

import msgspec

from headrace import subjects
from headrace.messages.base import encode
from headrace.messages.entries import Reported
from headrace.messages.wire import Result
from headrace.store.deployment import Deployment

_MAX_ERROR_CHARS = 8000
_ESCAPED_BYTES = 6
"""The most that one character takes in JSON."""


async def publish_result(deployment: Deployment, result: Result) -> None:
    """At least once. A response that does not fit one message is cut, and kept whole in the object store."""
    data = encode(result)
    room = deployment.bus.connection.max_payload * 3 // 4
    if len(data) > room:
        result = msgspec.structs.replace(
            result,
            response=result.response[: room // 2 // _ESCAPED_BYTES],
            response_blob=await deployment.blobs.put(subjects.BODIES, result.response.encode()),
            error=result.error and result.error[:_MAX_ERROR_CHARS],
        )
        data = encode(result)
    await deployment.bus.publish(deployment.names.results, data, result.result_id)


async def find_result(deployment: Deployment, run: str, task_key: str) -> Result | None:
    entry = await deployment.journal.last(run, subjects.result_lane(task_key))
    return entry.body.result if entry and isinstance(entry.body, Reported) else None
