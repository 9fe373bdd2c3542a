import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.bridges.chat.splitting import open_fence, split, utf8_bytes, utf16_units

PIECES = ["word", " ", "\n", "\n\n", "😀", "é", "\n```py\n", "\n```\n", "\n````\n", "\n~~~\n", "x" * 90]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=60).map("".join), st.sampled_from([len, utf8_bytes, utf16_units]))
def test_parts_fit_close_their_fences_and_lose_nothing(text, measure):
    def content(markdown):
        return re.sub(r"\s|[`~]+(py)?", "", markdown)

    parts = split(text, 60, measure)
    assert all(part.strip() and measure(part) <= 60 and open_fence(part) is None for part in parts)
    assert content("\n".join(parts)) == content(text)


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("One two three four.\n\nFive six.\nSeven.", ["One two three four.", "Five six.\nSeven."]),
        (
            "```py\r\na = 1111111111\r\n  b = 2222222\r\n```",
            ["```py\na = 1111111111\n```", "```py\n  b = 2222222\n```"],
        ),
        ("Some words come first\n```\ncode here\n```", ["Some words come first", "```\ncode here\n```"]),
        ("x" * 29 + "👩\u200d🔬", ["x" * 29, "👩\u200d🔬"]),
        (" \n ", []),
    ],
)
def test_cuts_fall_where_a_reader_expects_them(text, parts):
    assert split(text, 30) == parts
