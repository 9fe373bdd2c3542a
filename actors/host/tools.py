"""A call of one of the agent's tools. Whatever goes wrong in the author's function is feedback for the model."""

import asyncio

import msgspec

from headrace.actors.host.visit import AuthorError, Visit, as_text
from headrace.agent import memory
from headrace.agent.returns import ApprovalRequest, Question
from headrace.agent.web_search import WEB_SEARCH
from headrace.messages.entries import CallTool, Returned, Suspended
from headrace.messages.wire import MAX_TEXT_BYTES
from headrace.run.arguments import invalid_arguments
from headrace.run.builtins import AskHuman, RequestApproval


async def perform(visit: Visit, order: CallTool) -> Returned | Suspended:
    try:
        if order.tool == WEB_SEARCH.name and order.tool not in visit.host.agent.tools:
            from headrace.actors.host import web_search  # Its HTTP client is loaded only where it is used.

            return await web_search.perform(visit.host.agent.revision.config.web_search, order)
        if order.tool not in visit.host.agent.tools:
            msgspec.convert(order.arguments, memory.Remember)
            return Returned(order.call, await visit.with_memory(memory.remember, order.arguments))
        return await _call(visit, order)
    except msgspec.ValidationError as error:
        return Returned(order.call, invalid_arguments(error), True, invalid=True)
    except AuthorError as error:
        return Returned(order.call, str(error), True)


async def _call(visit: Visit, order: CallTool) -> Returned | Suspended:
    tool = visit.host.agent.tools[order.tool]
    arguments = tool.bind(order.arguments)
    if tool.scopes:
        arguments |= dict.fromkeys(tool.scopes, await visit.scope())
    try:
        async with asyncio.timeout(tool.timeout_secs):
            value = await visit.call(tool.function, **arguments)
    except TimeoutError:
        raise AuthorError(
            f"The tool timed out after {tool.timeout_secs:g} s. It may have taken effect, or may still do so."
        ) from None
    if isinstance(value, Question | ApprovalRequest):
        return _suspended(order.call, value)
    text = as_text(value)
    if len(text.encode()) > MAX_TEXT_BYTES:
        raise AuthorError(f"The tool ran, but its result is over the limit of {MAX_TEXT_BYTES:,} bytes.")
    return Returned(order.call, text)


def _suspended(call: str, request: Question | ApprovalRequest) -> Suspended:
    """Within the limits of the built-in tools that ask."""
    prompt = as_text(request.prompt)
    try:
        if isinstance(request, ApprovalRequest):
            return Suspended(call, "approval", msgspec.convert({"action": prompt}, RequestApproval).action)
        asked = msgspec.convert({"question": prompt, "options": request.options}, AskHuman)
    except msgspec.ValidationError as error:
        raise AuthorError(f"The tool ran, but its {type(request).__name__} cannot be asked: {error}.") from None
    return Suspended(call, "question", prompt, tuple(map(as_text, asked.options or ())))
