"""Markdown as it streams. Each line is rendered when it is whole and never again, so the work is linear.

That has a price: a line break stays one, and emphasis does not reach across it.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from markdown_it import MarkdownIt
from markdown_it.token import Token
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, String, is_token_subtype
from pygments.util import ClassNotFound
from rich import box
from rich.console import Console
from rich.segment import Segment
from rich.style import Style
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from headrace.bridges.chat.splitting import FENCE, closes
from headrace.cli import output, themes

_PIECE_CHARS = 1000
"""A longer line is rendered in pieces."""
_TABLE_ROWS = 100
"""A longer table is laid out in parts."""
_CONTEXT_LINES = 40
"""How far back a string or a comment in code may have begun."""
_MAX_INDENT = 16
_SENTENCES = re.compile(r".*[.!?;:,] |.* |.*", re.DOTALL)
_EMPHASIS = {"strong": Style(bold=True), "em": Style(italic=True), "s": Style(strike=True), "a": Style(underline=True)}

# With these rules off, no text is dropped: HTML and link definitions show as they are written.
_parser = MarkdownIt(options_update={"html": False}).enable(["strikethrough", "table"]).disable(["code", "reference"])


class MarkdownStream:
    def __init__(self, columns: Callable[[], int], write: Callable[[str], None]) -> None:
        """`write` gets what is final."""
        self._columns = columns
        self._emit = write
        self._console = Console(color_system=None, force_terminal=False, markup=False, emoji=False, highlight=False)
        self._theme = output.theme() if output.has_colour(output.stdout) else None
        self._open = ""
        """The line that has not ended yet, or what is left of it."""
        self._begun: tuple[Text, Text] | None = None
        """For a line that is partly written: the margin of its next row, and the words that this has so far."""
        self._table: list[str] = []
        self._is_continued = False
        self._fence: _Fence | None = None
        self._is_after_blank = False

    def add(self, text: str) -> None:
        *lines, last = text.split("\n")
        for line in lines:
            self._extend(line)
            self._end_line()
        self._extend(last)

    def finish(self) -> None:
        if self._open or self._begun:
            self._end_line()
        self._end_table()

    def rows(self) -> list[str]:
        """What is not final yet."""
        if self._fence:
            rows = self._wrapped(Text("  "), Text("  "), Text(self._open))
        elif self._table or self._open.lstrip().startswith("|"):
            margin = Text("", self._style("dim"))
            rows = [self._wrapped(margin, margin, Text(line))[0] for line in (*self._table[-5:], self._open)]
        else:
            rows = self._prose(self._open)[0]
        return [self._painted(row) for row in rows if row.plain.strip()]

    def _extend(self, text: str) -> None:
        text, at = self._open + text, 0
        while len(text) - at > _PIECE_CHARS:
            self._end_table()
            found = _SENTENCES.match(text, at + _PIECE_CHARS // 2, at + _PIECE_CHARS)
            assert found
            piece, at = text[at : found.end()], found.end()
            if self._fence:
                self._emit(self._painted(Text(piece)))
                self._begun = Text(), Text()
                continue
            (*rows, last), margin = self._prose(piece)
            self._put(rows)
            words = last[len(margin) :]
            words.rstrip()
            self._begun = last[: len(margin)], words + " " * piece.endswith(" ")
        self._open = text[at:]

    def _end_line(self) -> None:
        line, self._open = self._open, ""
        fence = None if self._begun else FENCE.match(line)
        if self._fence and fence and closes(fence, self._fence.marker):
            self._fence = None
        elif self._fence:
            # The terminal breaks a long line of code, which keeps it whole when it is copied.
            self._write(self._painted(Text(line) if self._begun else self._fence.highlighted(line)))
        elif line.lstrip().startswith("|") and not self._begun:
            self._table.append(line.strip())
            if len(self._table) == _TABLE_ROWS:
                heading = self._table[:2]
                if self._end_table():
                    self._table, self._is_continued = heading, True
        else:
            self._end_table()
            if fence:
                self._fence = _Fence(fence[2], fence[3], self._theme.code if self._theme else None)
            else:
                self._put(self._prose(line)[0])
        self._begun = None

    def _end_table(self) -> bool:
        """Whether the lines were one."""
        lines, self._table = self._table, []
        is_continued, self._is_continued = self._is_continued, False
        tokens = _parser.parse("\n".join(lines)) if lines else []
        rows: list[list[Text]] = []
        for token in tokens:
            if token.type == "tr_open":
                rows.append([])
            elif token.type == "inline" and rows:
                rows[-1].append(self._inline(token.children or ()))
        # The parser drops the cells that a row has beyond those of the heading.
        bars = [line.removesuffix("|").replace("\\|", "").count("|") for line in lines]
        if not rows or len(rows) != len(lines) - 1 or max(bars) > bars[0]:
            for line in lines[2 * is_continued :]:
                self._put(self._prose(line)[0])
            return False
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, show_header=not is_continued)
        aligned = [token.attrGet("style") for token in tokens if token.type == "th_open"]
        for title, alignment in zip(rows[0], aligned, strict=True):
            table.add_column(title, overflow="fold", justify="right" if alignment == "text-align:right" else "left")
        for cells in rows[1:]:
            table.add_row(*cells)
        for segments in self._console.render_lines(
            table, self._console.options.update_width(self._columns()), pad=False
        ):
            self._write(self._segments(segments))
        return True

    def _prose(self, line: str) -> tuple[list[Text], Text]:
        """The rows of a line that is neither code nor a table's, and the margin of those after the first."""
        if self._begun:
            margin, words = self._begun
            (inline,) = _parser.parseInline(line)
            return self._wrapped(margin, margin, words + self._inline(inline.children or ())), margin
        indent = " " * min(len(line.expandtabs(4)) - len(line.expandtabs(4).lstrip()), _MAX_INDENT)
        first, margin, words, style = Text(indent), Text(indent), Text(), Style()
        for token in _parser.parse(line.strip()):
            match token.type:
                case "blockquote_open":
                    first.append("│ ", self._style("dim"))
                    margin.append("│ ", self._style("dim"))
                case "list_item_open":
                    mark = f"{token.info}{token.markup} " if token.info else "• "
                    first.append(mark, self._style("cyan"))
                    margin.append(" " * len(mark))
                case "heading_open":
                    style = Style(bold=True, underline=token.tag == "h1")
                    words.append("" if self._theme else f"{token.markup} ")
                case "hr":
                    words.append("─" * min(self._columns() - len(first), 40), self._style("dim"))
                case "fence":
                    words.append(token.markup + token.info)
                case "inline":
                    words.append(self._inline(token.children or (), style))
                case _:
                    pass
        if len(margin) > self._columns() // 2:
            first, margin, words = Text(), Text(), first + words
        return self._wrapped(first, margin, words), margin

    def _inline(self, tokens: Sequence[Token], style: Style | None = None) -> Text:
        """A link shows its address, so that its label cannot lie. Entities and addresses can spell controls."""
        text, styles, links = Text(), [style or Style()], []
        for token in tokens:
            if token.tag == "s" and not self._theme:
                text.append(token.markup)
            elif token.nesting == 1:
                styles.append(styles[-1] + _EMPHASIS[token.tag])
                links += [(str(token.attrs["href"]), len(text))] if token.tag == "a" else []
            elif token.nesting == -1:
                styles.pop()
                if token.tag == "a" and (link := links.pop())[0] != text.plain[link[1] :]:
                    text.append(f" ({link[0]})", self._style("dim"))
            elif token.type == "image":
                text.append(f"{output.escaped(token.content)} ({token.attrs['src']})", self._style("dim"))
            elif token.type == "code_inline":
                code = output.escaped(token.content)
                text.append(code if self._theme else f"`{code}`", styles[-1] + self._style("cyan"))
            else:
                text.append(output.escaped(token.content).replace("\n", " "), styles[-1])
        return text

    def _wrapped(self, first: Text, margin: Text, words: Text) -> list[Text]:
        rows = words.wrap(self._console, max(self._columns() - len(margin), 1), overflow="fold")
        return [Text.assemble(margin if number else first, row) for number, row in enumerate(rows)]

    def _put(self, rows: list[Text]) -> None:
        """A run of blank lines is one."""
        for row in rows:
            if row.plain.strip():
                self._write(self._painted(row))
            elif not self._is_after_blank:
                self._write("")
                self._is_after_blank = True

    def _write(self, row: str) -> None:
        self._is_after_blank = False
        self._emit(f"{row}\n")

    def _style(self, colour: str) -> Style:
        return self._theme.styles[colour] if self._theme else Style()

    def _painted(self, row: Text) -> str:
        return self._segments(list(row.render(self._console))) if self._theme else output.escaped(row.plain)

    def _segments(self, segments: list[Segment]) -> str:
        return "".join(
            themes.styled(output.escaped(text), style) if style and self._theme else output.escaped(text)
            for text, style, _ in Segment.simplify(segments)
        )


class _Fence:
    def __init__(self, marker: str, info: str, theme: str | None) -> None:
        self.marker = marker
        self._theme = Syntax.get_theme(theme or "ansi_dark")
        self._lexer: Lexer | None = None
        self._context: list[str] = []
        with suppress(ClassNotFound):
            self._lexer = get_lexer_by_name(info.split()[0], stripnl=False) if theme and info.split() else None

    def highlighted(self, line: str) -> Text:
        if not self._lexer:
            return Text(line)
        before = "".join(self._context)
        text, is_inside = Text(), False
        for at, kind, value in self._lexer.get_tokens_unprocessed(f"{before}{line}\n"):
            if at + len(value) > len(before):
                style = self._theme.get_style_for_token(kind)
                text.append(value[max(len(before) - at, 0) :].rstrip("\n"), Style(color=style.color, dim=style.dim))
                is_inside = any(is_token_subtype(kind, each) for each in (String, Comment.Multiline))
        is_kept = is_inside and len(self._context) < _CONTEXT_LINES
        self._context = [*self._context, f"{line}\n"] if is_kept else []
        return text if text.plain == line else Text(line)
