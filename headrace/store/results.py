"""Results: published for everyone, and found again by task."""

import msgspec

from headrace import subjects
from headrace.messages.base import encode
from headrace.messages.entries import Reported
from headrace.messages.wire import Request, Result
from headrace.store.deployment import Deployment

_MAX_BYTES = 768 << 10
_CUT_CHARS = 50_000
_CUT_REQUESTS = 16
_CUT_PROMPT_CHARS = 1000


async def publish_result(deployment: Deployment, result: Result) -> None:
    """At least once. One that does not fit a message is cut, and kept whole in the object store."""
    data = encode(result)
    if len(data) > _MAX_BYTES:
        requests = [
            Request(
                each.request_id, each.kind, each.prompt[:_CUT_PROMPT_CHARS], tool=each.tool, expires_at=each.expires_at
            )
            for each in result.requests[:_CUT_REQUESTS]
        ]
        cut = msgspec.structs.replace(
            result,
            response=result.response[:_CUT_CHARS],
            output=None,
            error=result.error and result.error[: _CUT_CHARS // 5],
            requests=tuple(requests),
            blob=await deployment.blobs.put(subjects.OUTPUTS, data),
        )
        data = encode(cut)
    await deployment.bus.publish(deployment.names.results, data, result.result_id)


async def find_result(deployment: Deployment, run: str, task_key: str) -> Result | None:
    entry = await deployment.journal.last(run, subjects.result_lane(task_key))
    return entry.body.result if entry and isinstance(entry.body, Reported) else None
