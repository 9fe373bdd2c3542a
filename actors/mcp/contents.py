"""What a server says, cut down to what a model gets."""

import json
from fnmatch import fnmatchcase

from mcp import types

from headrace.actors.mcp.endpoint import Secrets, ServerError
from headrace.messages.base import encode, too_deep
from headrace.messages.mcp import McpServer, McpTool
from headrace.sandbox_agents.output import Capture

MAX_RESULT_BYTES = 64 << 10
MAX_TOOLS = 100
MAX_LIST_BYTES = 256 << 10
MAX_DESCRIPTION_BYTES = 4096
MAX_SCHEMA_DEPTH = 32


def capped(text: str, max_bytes: int = MAX_RESULT_BYTES) -> str:
    capture = Capture(max_bytes)
    capture.add(text.encode(errors="replace"))
    return capture.text()


def text_of(result: types.CallToolResult) -> str:
    parts = [_text(block) for block in result.content]
    if result.structured_content is not None and not any(isinstance(b, types.TextContent) for b in result.content):
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return "\n".join(parts)


def offered(tools: list[types.Tool], server: McpServer, secrets: Secrets) -> tuple[McpTool, ...]:
    """In the order of their names, so that the same tools make the same prompt."""
    allowed = server.allow_tools
    by_name = {t.name: t for t in tools if not allowed or any(fnmatchcase(t.name, glob) for glob in allowed)}
    for name, tool in by_name.items():
        if too_deep(tool.input_schema, MAX_SCHEMA_DEPTH):
            raise ServerError(f"the schema of {name} is too deep. Leave it out with `allow_tools`")
    kept = tuple(
        McpTool(
            name,
            capped(secrets.hide(tool.description or tool.title or ""), MAX_DESCRIPTION_BYTES),
            {"type": "object", "properties": {}} | secrets.hide_within(tool.input_schema),
        )
        for name, tool in sorted(by_name.items())
    )
    if len(kept) > MAX_TOOLS or len(encode(kept)) > MAX_LIST_BYTES:
        raise ServerError(
            f"it offers more than {MAX_TOOLS} tools or {MAX_LIST_BYTES:,} bytes of them. Choose some with `allow_tools`"
        )
    return kept


def _text(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink():
            return f"[A link to {block.uri}]"
        case _:
            return f"[Content that is not text was left out: {block.type}.]"
