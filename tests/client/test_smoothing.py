import asyncio

from hypothesis import given
from hypothesis import strategies as st

from headrace.client import Event
from headrace.client.smoothing import smoothed
from headrace.messages.entries import CallModel, Replied
from headrace.messages.live import Delta

ATTEMPT = st.lists(st.tuples(st.text("ab \n語", min_size=1, max_size=4), st.booleans()), max_size=8)
"""Each delta, and whether it arrives."""


def smooth(bodies, by):
    async def events():
        for number, body in enumerate(bodies):
            yield Event("run", str(number), None, body)

    async def collect():
        return [event.body async for event in smoothed(events(), by)]

    return asyncio.run(collect())


@given(st.lists(ATTEMPT, min_size=1, max_size=3), st.sampled_from(["word", "line"]))
def test_no_text_is_lost_whichever_deltas_are_missed_and_however_often_the_call_starts_again(attempts, by):
    deltas = []
    for attempt in attempts:
        text = ""
        for piece, arrives in attempt:
            deltas += [Delta("run", "1", "model", len(text), piece)] * arrives
            text += piece
    text += "."
    *pieces, last = smooth([*deltas, Replied("1", "m", text)], by)
    shown = ""
    for piece in pieces:
        assert piece.offset in (0, len(shown))
        shown = shown[: piece.offset] + piece.text
    assert shown == last.text == text


def test_a_commands_output_passes_as_it_is_and_a_summary_is_not_streamed():
    passing = [Delta("run", "1.1", "executor", 0, "a b c"), CallModel("c1", 0, 0, summarise=2)]
    summary = Replied("c1", "m", "So far.")
    assert smooth([*passing, Delta("run", "c1", "model", 0, "So far."), summary], "word") == [*passing, summary]
