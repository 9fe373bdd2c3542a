"""Runs the model's code, with `tools` in its globals.

The executor passes this file's text to the sandbox's `python3`. So it needs only the standard library of Python 3.8.
"""

from __future__ import annotations

import json
import linecache
import os
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType

_FILE = "<code>"


class ToolError(Exception):
    """A tool call failed or was refused. The message is the tool's result."""


class Channel:
    def __init__(self, requests: str, replies: str, max_bytes: int) -> None:
        self._requests = os.open(requests, os.O_WRONLY)
        self._replies = os.fdopen(os.open(replies, os.O_RDONLY), "rb")
        for path in (requests, replies):
            os.unlink(path)
        self._max_bytes = max_bytes
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._in_step = True
        self.code: str = json.loads(self._replies.readline())

    def call(self, tool: str, arguments: dict[str, object]) -> tuple[bool, str]:
        """Whether the call succeeded, and its result."""
        request = json.dumps({"tool": tool, "arguments": arguments}, ensure_ascii=False, allow_nan=False).encode()
        if len(request) > self._max_bytes:
            return False, f"The arguments for {tool} are over the limit of {self._max_bytes:,} bytes. Use a file."
        if os.getpid() != self._pid:
            return False, "Tools cannot be called from a child process. Use threads."
        with self._lock, suppress(BrokenPipeError):
            if not self._in_step:
                return False, "This program can call no more tools: an earlier call got no answer."
            self._in_step = False  # If an exception comes now, the next call would get this one's answer.
            rest = request + b"\n"
            while rest:
                rest = rest[os.write(self._requests, rest) :]
            if reply := self._replies.readline():
                self._in_step = True
                succeeded, text = json.loads(reply)
                return succeeded, text
        return False, "This program can call no more tools."


class Tools:
    """`tools.name(...)`, or `tools["a-name"](...)`."""

    def __init__(self, channel: Channel) -> None:
        self.__channel = channel

    def __getattr__(self, name: str) -> Callable[..., str]:
        if name.startswith("__"):
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, name: str) -> Callable[..., str]:
        if not isinstance(name, str):
            raise TypeError("`tools` cannot be listed. Call a tool by its name.")

        def call(*positional: object, **arguments: object) -> str:
            if positional:
                raise TypeError(f"Give the arguments of {name} by name.")
            succeeded, text = self.__channel.call(name, arguments)
            if not succeeded:
                raise ToolError(text)
            return text

        return call


def main() -> None:
    channel = Channel(sys.argv[1], sys.argv[2], int(sys.argv[3]))
    del sys.argv[1:]
    program = sys.modules["__main__"] = ModuleType("__main__")
    vars(program).update(tools=Tools(channel), ToolError=ToolError)
    linecache.cache[_FILE] = (len(channel.code), None, channel.code.splitlines(True), _FILE)
    try:
        exec(compile(channel.code, _FILE, "exec", dont_inherit=True), vars(program))
    except Exception as error:
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [frame for frame in report.stack if frame.filename != "<string>"]
        sys.exit("".join(report.format()).rstrip())


if __name__ == "__main__":
    main()
