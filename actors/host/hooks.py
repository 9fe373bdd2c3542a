"""An HTTP hook: one POST of the event. Its address and headers can hold secrets, so no error repeats them."""

import asyncio
from collections.abc import Sequence

from headrace.actors import hook_replies
from headrace.config.secrets import REFERENCE, expand
from headrace.errors import SetupError
from headrace.messages.base import encode
from headrace.messages.entries import CallHook, Hooked
from headrace.messages.hooks import MAX_REPLY_BYTES, Hook, Http

_MIN_SECRET_CHARS = 8


async def perform(order: CallHook, own: Sequence[Hook]) -> Hooked:
    """Only the host's `own` hooks run, or an order could have its variables sent anywhere."""
    import aiohttp  # Most hosts never need it.

    action = order.hook.action
    if not isinstance(action, Http) or action not in [hook.action for hook in own]:
        return hook_replies.failed(order, "The agent that this host was started with has no such hook.")
    try:
        headers = {"Content-Type": "application/json"} | {name: expand(text) for name, text in action.headers.items()}
        async with (
            asyncio.timeout(order.hook.timeout_secs),
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as session,
            session.post(expand(action.url), data=encode(order.event), headers=headers, allow_redirects=False) as reply,
        ):
            if reply.status // 100 != 2:
                return hook_replies.failed(order, f"Its server answered with the status {reply.status}.")
            answer = b""
            while len(answer) <= MAX_REPLY_BYTES and (piece := await reply.content.read(MAX_REPLY_BYTES)):
                answer += piece
    except TimeoutError:
        return hook_replies.timed_out(order)
    except SetupError as error:
        return hook_replies.failed(order, str(error))
    except (aiohttp.ClientError, OSError, ValueError) as error:
        return hook_replies.failed(order, f"Its request failed with {type(error).__name__}. Check `url` and `headers`.")
    return hook_replies.decision(order, answer if len(answer) > MAX_REPLY_BYTES else _without_secrets(answer, action))


def _without_secrets(answer: bytes, action: Http) -> bytes:
    for reference in REFERENCE.finditer("\n".join((action.url, *action.headers.values()))):
        if len(secret := expand(reference[0])) >= _MIN_SECRET_CHARS:
            answer = answer.replace(encode(secret)[1:-1], b"[hidden]")
    return answer
