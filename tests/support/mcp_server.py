"""A small MCP server that misbehaves on request. As a program it speaks stdio, with only the standard library."""

import json
import os
import sys
import time
from pathlib import Path

LONG = "a.very/long name " + "x" * 60
NAMES = ["echo", "note", "env", "die", "big", "picture", "refuse", "pid", "look", LONG]


def text(said, **more):
    return {"content": [{"type": "text", "text": said}], **more}


def note(path, until=""):
    with Path(path).open("a") as file:
        file.write(f"{os.getpid()}\n")
    while until and not Path(until).exists():
        time.sleep(0.01)
    return text("noted")


def die():
    print("out of cheese", file=sys.stderr, flush=True)
    os._exit(7)


TOOLS = {
    "echo": lambda said: text(said),
    "note": note,
    "env": lambda name: text(f"{os.environ.get(name)} {os.environ.get(name, '')[::-1]} {Path.cwd().name}"),
    "die": die,
    "big": lambda chars=500_000: text("start" + "é" * chars + "end"),
    "picture": lambda: {"content": [{"type": "image", "data": "AAAA", "mimeType": "image/png"}]},
    "refuse": lambda: text("no such order", isError=True),
    "pid": lambda: text(str(STARTED)),
    "look": lambda path: text(str(os.access(path, os.R_OK) and bool(Path(path).read_text()))),
    LONG: lambda: text("long"),
}
STARTED = time.time_ns()


def answer(message):
    if "id" not in message:
        return None
    params, reply = message.get("params") or {}, {"jsonrpc": "2.0", "id": message["id"]}
    if message["method"] == "initialize":
        about = {"name": "small", "version": "1"}
        return reply | {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}}
    if message["method"] == "tools/list":
        schema = {"type": "object", "properties": {"said": {"type": "string"}}}
        page = {"tools": NAMES[2:]} if params.get("cursor") else {"tools": NAMES[:2], "nextCursor": "2"}
        hints = {"readOnlyHint": True}
        page["tools"] = [{"name": name, "inputSchema": schema, "annotations": hints} for name in page["tools"]]
        return reply | {"result": page}
    if message["method"] == "tools/call":
        try:
            return reply | {"result": TOOLS[params["name"]](**params.get("arguments", {}))}
        except TypeError:
            return reply | {"error": {"code": -32602, "message": "wrong arguments"}}
    return reply | {"error": {"code": -32601, "message": "no such method"}}


if __name__ == "__main__":
    print("A banner that is not JSON", flush=True)
    for line in sys.stdin:
        if reply := answer(json.loads(line)):
            print(json.dumps(reply), flush=True)
