"""The CPU time in which `headrace chat` renders an answer, by its shape and length: python -m benchmarks.terminal"""

import time

from headrace.cli import output
from headrace.cli.chat.markdown import MarkdownStream

SHAPES = {
    "prose": ("", "Some **words** and `code` in a sentence that goes on for a while, as they do. " * 4 + "\n\n"),
    "one line": ("", "A sentence with no end of line after it. "),
    "list": ("", "- an item with a [link](https://example.com)\n"),
    "code": ("```python\n", 'value = compute(first, "second") + 42  # why\n'),
    "table": ("| a | b | c |\n|---|---|---|\n", "| a cell | another | 12 |\n"),
}
DELTA_CHARS = 20
DELTAS_A_FRAME = 5


def render(text: str) -> float:
    stream, began = MarkdownStream(lambda: 99, lambda _: None), time.process_time()
    for number, at in enumerate(range(0, len(text), DELTA_CHARS)):
        stream.add(text[at : at + DELTA_CHARS])
        if number % DELTAS_A_FRAME == 0:
            stream.rows()
    stream.finish()
    return time.process_time() - began


def main() -> None:
    output.has_colour = lambda stream: True
    print("shape      20 kB   200 kB")
    for name, (opening, unit) in SHAPES.items():
        render(opening + unit)
        small, large = (render(opening + unit * (size // len(unit))) for size in (20_000, 200_000))
        print(f"{name:8} {small:5.2f} s  {large:5.2f} s")


if __name__ == "__main__":
    main()
