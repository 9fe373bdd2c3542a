from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.actors.model import events
from headrace.actors.model.errors import AttemptError
from headrace.actors.model.events import EventParser

LINE = st.text(st.characters(codec="utf-8", exclude_characters="\r\n"), max_size=8)
NOISE = st.sampled_from(["", ": keep-alive\n", "event: chunk\n", ": keep-alive\n\n"])


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(
    sent=st.lists(st.tuples(NOISE, st.lists(LINE, min_size=1, max_size=3)), max_size=4),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    cuts=st.sets(st.integers(0, 120)),
)
def test_any_split_of_the_bytes_gives_the_same_events(sent, newline, cuts):
    text = "".join(noise + "".join(f"data: {line}\n" for line in lines) + "\n" for noise, lines in sent)
    stream = text.replace("\n", newline).encode()
    expected = ["\n".join(lines).encode() for _, lines in sent]
    for edges in (sorted({0, len(stream), *(cut for cut in cuts if cut < len(stream))}), range(len(stream) + 1)):
        parser = EventParser()
        pieces = [stream[start:end] for start, end in pairwise(edges)]
        assert [event for piece in pieces for event in parser.feed(piece)] == expected


@pytest.mark.parametrize("piece", [b"data: no end of line", b"data: no end of event\n"])
def test_an_event_has_a_bound(piece, monkeypatch):
    monkeypatch.setattr(events, "MAX_EVENT_BYTES", 100)
    parser = EventParser()
    with pytest.raises(AttemptError):
        for _ in range(10):
            parser.feed(piece)
