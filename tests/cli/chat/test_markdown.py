import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.cli import output
from headrace.cli.chat import markdown
from tests.support.terminal import CONTROLS

ANSWER = """\
# Plan

See [the docs](https://example.com/a) and **bold** `code`, <b>tags</b>, ~~not this~~.



1. A first item that is too long for one row of this screen
   - nested
> Quoted

```python
# not a heading

x = "**"
```

| Name | N |
|---|--:|
| a | 1 |
| 日本 | 20 |

| not | a table |
[label]: https://example.com/b"""
SHOWN = """\
# Plan

See the docs (https://example.com/a) and
bold `code`, <b>tags</b>, ~~not this~~.

1. A first item that is too long for one
   row of this screen
   • nested
│ Quoted

# not a heading

x = "**"

Name    N
─────────
a       1
日本   20

| not | a table |
[label]: https://example.com/b
"""
COLOURS = re.compile(r"\x1b\[[0-9;]*m")


def rendered(*pieces, columns=40):
    final = []
    stream = markdown.MarkdownStream(lambda: columns, final.append)
    for piece in pieces:
        stream.add(piece)
        assert all(output.width(COLOURS.sub("", row)) <= columns for row in stream.rows())
    stream.finish()
    return "".join(final)


@pytest.fixture
def coloured(monkeypatch):
    monkeypatch.setattr(output, "has_colour", lambda stream: True)
    output.theme.cache_clear()


def test_an_answer_reads_the_same_however_it_is_cut():
    assert re.sub(" +\n", "\n", rendered(ANSWER)) == SHOWN
    assert rendered(*ANSWER) == rendered(ANSWER)


def test_emphasis_and_code_are_styled_and_a_string_keeps_its_colour_across_lines(coloured):
    rows = rendered('**strong**\n```python\n"""One\nreturn\n"""\nreturn\n```').split("\n")
    assert rows[0] == "\x1b[1mstrong\x1b[0m"
    assert COLOURS.match(rows[1])[0] == COLOURS.match(rows[2])[0] != COLOURS.match(rows[4])[0]


@pytest.mark.parametrize("shape", ["{} ", "{}", "- {}\n", "{}\n", "| {} | x |\n"])
@pytest.mark.parametrize("opening", ["", "```\n", "| a | b |\n|---|---|\n"])
def test_a_long_block_loses_no_word_and_is_parsed_in_linear_time(monkeypatch, shape, opening):
    parsed, process = [], markdown._parser.core.process
    monkeypatch.setattr(markdown._parser.core, "process", lambda state: (parsed.append(len(state.src)), process(state)))
    words = [f"w{number}." for number in range(600)]
    text = opening + "".join(map(shape.format, words))
    shown = rendered(*(text[at : at + 200] for at in range(0, len(text), 200)))
    assert re.findall(r"w\d+\.", re.sub(r"\s", "", shown)) == words
    assert sum(parsed) < 6 * len(text)


def test_a_cell_beyond_the_heading_is_not_dropped():
    assert "hidden" in rendered("| a |\n|---|\n| 1 | hidden |\n")


FRAGMENTS = st.sampled_from(
    [
        *("&#27;", "&#x9b;", "&#x202e;", "&#13;", "<http://a/%1b%5d8;;%07%c2%9b>", "[a](b%1b)", "![&#x202e;](c)"),
        *(
            "\x1b]8;;x\x07",
            "\x9b",
            "\u202e",
            "\r",
            "\n",
            "\n",
            "\t",
            " ",
            "a",
            "```",
            "```c",
            "|",
            "|-|",
            "`",
            "*",
            "> ",
        ),
        *("- ", "1. ", "#", "[", "](", ")", "~~", "\\", "x" * 990),
    ]
)


def test_no_markup_spells_a_control(coloured):
    @settings(max_examples=150, derandomize=True, deadline=None, database=None)
    @given(st.lists(FRAGMENTS, max_size=25))
    def holds(pieces):
        assert not CONTROLS.search(COLOURS.sub("", rendered(*map(output.inert, pieces))))

    holds()
