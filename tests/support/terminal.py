"""A command in a real pseudo-terminal, whose output goes through a terminal emulator."""

import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios

import pyte

from tests.support.processes import COMMAND
from tests.support.waiting import wait_for

OWN_SEQUENCES = re.compile(r"\x1b\[(?:[0-9;]*[mABCDJK]|\?(?:7|12|25|2004|2026)[hl]|\?1l)")
"""Colours, relative moves, erasing, and the modes that line editing and drawing use."""
CONTROLS = re.compile("[\x00-\x07\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Terminal:
    def __init__(self, cli, *arguments, columns=100, lines=60, env=(("NO_COLOR", "1"),), program=COMMAND):
        self.ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))
        environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
        environment |= cli.env | {"TERM": "xterm-256color"} | dict(env)
        self.process = subprocess.Popen(
            [*program, *map(str, arguments)],
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            env=environment,
            cwd=cli.folder,
        )
        self.theirs = theirs
        cli.started.append(self.process)
        self.seen = b""
        self.screen = pyte.Screen(columns, lines)
        self.scrollback = []
        scroll = self.screen.index

        def index():
            if self.screen.cursor.y == lines - 1:
                self.scrollback.append(self.row(0))
            scroll()

        self.screen.index = index
        self._emulator = pyte.ByteStream(self.screen)

    @property
    def text(self):
        """All that a person can see or scroll back to."""
        return "\n".join([*self.scrollback, *map(self.row, range(self.screen.lines))]).rstrip()

    def row(self, number):
        """Only cells that were written are looked at: the emulator's own `display` measures every one."""
        cells = self.screen.buffer[number]
        return "".join(cells[x].data for x in range(max(cells, default=-1) + 1)).rstrip()

    def shows(self, text, times=1):
        return self._until(lambda: self.text.count(text) >= times)

    def prompts(self, prompt=">"):
        """Wait until the cursor stands after this prompt."""
        return self._until(lambda: self.row(self.screen.cursor.y) == prompt)

    def type(self, text):
        os.write(self.ours, text.encode())
        return self

    def enter(self, text):
        """Send a line of `chat`, and give what is printed up to the next prompt."""
        before = len(self.prompts().text)
        self.type(text + "\r")._until(lambda: self.text[before:].endswith("\n>"))
        return self.prompts().text[before:].partition("\n")[2].removesuffix(">").strip("\n")

    def status(self):
        self._until(lambda: self.process.poll() is not None)
        self._read()
        return self.process.returncode

    def stray_controls(self):
        return CONTROLS.findall(OWN_SEQUENCES.sub("", self.seen.decode()))

    def _read(self):
        before = len(self.seen)
        while select.select([self.ours], [], [], 0)[0]:
            self.seen += os.read(self.ours, 1 << 16)
        self._emulator.feed(self.seen[before:])
        return len(self.seen) > before

    def _until(self, condition):
        def holds():
            has_ended = self.process.poll() is not None
            found = (self._read() or has_ended) and condition()
            assert found or not has_ended
            return found

        try:
            self._read()
            if not condition():
                wait_for(holds)
        except AssertionError:
            raise AssertionError(f"The terminal shows:\n{self.text[-4000:]}") from None
        return self
