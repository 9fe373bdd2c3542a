"""Smooth streaming: the model's text in even pieces, with nothing missing."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterable, Iterator
from dataclasses import dataclass
from typing import Literal

from headrace.client.activity import START, Event
from headrace.errors import UsageError
from headrace.messages.entries import CallModel, Closed, Failed, Replied
from headrace.messages.live import Delta

Chunking = Literal["word", "line"] | re.Pattern[str]
"""A piece ends where the pattern's match does."""

# Chinese and Japanese put no spaces between words, so each of their characters ends a piece.
_PATTERNS = {"word": re.compile(r"(?<=\S)\s+|[\u3040-\u30ff\u4e00-\u9fff]"), "line": re.compile(r"\n")}


@dataclass(slots=True)
class _Text:
    """One call's text."""

    run: str
    call: str
    given: str = ""
    held: str = ""
    broken: bool = False
    """A delta was missed, so the rest has to come from the stored reply."""

    def hear(self, delta: Delta) -> None:
        if delta.offset == 0:
            self.given, self.held, self.broken = "", "", False
        self.broken |= delta.offset != len(self.given) + len(self.held)
        if not self.broken:
            self.held += delta.text

    def complete(self, stored: str) -> None:
        if not stored.startswith(self.given) and stored != self.given.rstrip():
            self.given = ""
        self.held = stored[len(self.given) :]

    def pieces(self, pattern: re.Pattern[str], *, last: bool) -> Iterator[Delta]:
        text, start = self.held, 0
        for end in [match.end() for match in pattern.finditer(text)] + [len(text)] * last:
            if end > start:
                yield Delta(self.run, self.call, "model", len(self.given) + start, text[start:end])
                start = end
        self.given, self.held = self.given + text[:start], text[start:]


async def smoothed(
    events: AsyncIterable[Event], by: Chunking = "word", pause_secs: float = 0, cursor: str = START
) -> AsyncGenerator[Event]:
    """The same events. Before each stored reply come deltas that add up to its text, from the last offset of 0."""
    pattern = by if isinstance(by, re.Pattern) else _PATTERNS.get(by)
    if pattern is None:
        raise UsageError(f"Text cannot be smoothed by {by!r}. Use 'word', 'line', or a pattern from `re.compile`.")
    texts: dict[tuple[str, str], _Text] = {}
    summaries: set[tuple[str, str]] = set()
    async for event in events:
        body, pieces = event.body, []
        match body:
            case CallModel() if body.summarise:
                summaries.add((event.run_id, body.call))
            case Delta(role="model"):
                if (key := (body.run, body.call)) not in summaries:
                    text = texts.setdefault(key, _Text(*key))
                    text.hear(body)
                    pieces = list(text.pieces(pattern, last=False))
            case Replied() | Closed() | Failed():
                key = event.run_id, body.call
                text = texts.pop(key, _Text(*key))
                if isinstance(body, Replied) and key not in summaries:
                    text.complete(body.text)
                summaries.discard(key)
                pieces = list(text.pieces(pattern, last=True))
            case _:
                pass
        for piece in pieces:
            # With the cursor from before this event, so that a reader who stops here still gets the reply.
            yield Event(event.run_id, cursor, None, piece)
            if pause_secs:
                await asyncio.sleep(pause_secs)
        cursor = event.cursor
        if not (isinstance(body, Delta) and body.role == "model"):
            yield event
