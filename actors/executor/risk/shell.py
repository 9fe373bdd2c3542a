"""Taking a bash command apart into the programs that it runs and the files that it redirects.

The parser was made for editors, and reads some text otherwise than bash does. So only the constructs named here
pass, each is checked against its source text, and everything else is `UnclearError`.
"""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

MAX_BYTES = 16 << 10
MAX_OPERATORS = 1000
"""The parser needs quadratic time for long runs of these."""
MAX_SUBSTITUTIONS = 8
"""One inside the other."""
_MAX_DEPTH = 100

_BASH = Language(tree_sitter_bash.language())
_GROUPS = frozenset(
    {"program", "list", "pipeline", "subshell", "compound_statement", "negated_command", "redirected_statement"}
    | {"if_statement", "elif_clause", "else_clause", "while_statement", "do_group", "variable_assignments"}
)
_MISREAD = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]|[^ \t]\\\n|\n\\|(?<![\w.,-])\\[ \t]")
_BLANK = re.compile(rb"(?:[ \t]|\\\n)+")
_BEFORE_COMMENT = re.compile(rb"(?:\A|(?<!\\)[ \t\n])\Z")
_HARMLESS_VARIABLE = re.compile(r"[a-z][a-z0-9_]*|LANG|LC_[A-Z]+|TZ|CI|NO_COLOR|TERM|COLUMNS")


class UnclearError(Exception):
    """What the command would do cannot be told from its text."""


@dataclass(frozen=True, slots=True)
class Word:
    text: str
    """Without its quotes."""
    known: bool = True
    """False if the shell computes it."""
    glob: bool = False


@dataclass(frozen=True, slots=True)
class Redirect:
    target: Word
    writes: bool


Segment = tuple[Word, ...] | Redirect
"""A program with its arguments, or a redirection."""


def segments(command: str) -> list[Segment]:
    source = command.encode()
    if len(source) > MAX_BYTES:
        raise UnclearError(f"it is longer than {MAX_BYTES:,} bytes")
    if sum(map(command.count, "|&(<")) > MAX_OPERATORS:
        raise UnclearError(f"it has more than {MAX_OPERATORS:,} of the characters | & ( <")
    root = Parser(_BASH).parse(source).root_node
    if root.has_error or _MISREAD.search(command):
        raise UnclearError("it cannot be parsed")
    reader = _Reader(source)
    reader.statement(root, 0)
    return reader.found


class _Reader:
    def __init__(self, source: bytes) -> None:
        self.found: list[Segment] = []
        self._source = source
        self._substitutions = 0

    def statement(self, node: Node, depth: int) -> None:
        if depth > _MAX_DEPTH:
            raise UnclearError("it is nested too deeply")
        match node.type:
            case kind if kind in _GROUPS and not any(child.type == "((" for child in node.children):
                for child in node.named_children:
                    self.statement(child, depth + 1)
            case "comment" if _BEFORE_COMMENT.search(self._source[max(node.start_byte - 2, 0) : node.start_byte]):
                pass
            case "command":
                self._command(node, depth)
            case "test_command" if node.children[0].type == "[":
                self._test(node, depth)
            case "variable_assignment" | "for_statement":
                name, *rest = node.named_children
                if not _HARMLESS_VARIABLE.fullmatch(self._text(name)):
                    raise UnclearError(f"it sets {self._text(name)[:40]}, which can change what programs do")
                for child in rest:
                    (self.statement if child.type == "do_group" else self._word)(child, depth + 1)
            case "file_redirect":
                self._redirect(node, depth)
            case "herestring_redirect" if "\n" not in self._text(node):
                for child in node.named_children:
                    self._word(child, depth)
            case "heredoc_redirect":
                self._heredoc(node, depth)
            case _:
                raise self._unclear(node)

    def _command(self, node: Node, depth: int) -> None:
        words = []
        for before, child in zip((None, *node.children), node.children, strict=False):
            redirects = child.type.endswith("_redirect")
            if before and not (redirects or _BLANK.fullmatch(self._source, before.end_byte, child.start_byte)):
                raise self._unclear(node)
            if redirects or child.type == "variable_assignment":
                self.statement(child, depth + 1)
            else:
                words.append(self._word(child, depth))
        self.found.append(tuple(words))

    def _test(self, node: Node, depth: int) -> None:
        def operands(part: Node, depth: int) -> Iterator[Word]:
            if depth > _MAX_DEPTH:
                raise UnclearError("it is nested too deeply")
            for child in part.children:
                if child.type in ("unary_expression", "binary_expression"):
                    yield from operands(child, depth + 1)
                elif child.type in ("test_operator", "[", "]", "!", "=", "==", "!="):
                    yield Word(self._text(child))
                else:
                    yield self._word(child, depth)

        if "\n" in self._text(node):
            raise self._unclear(node)
        self.found.append(tuple(operands(node, depth)))

    def _redirect(self, node: Node, depth: int) -> None:
        operator = next(child.type for child in node.children if not child.is_named)
        targets = [self._word(child, depth) for child in node.children_by_field_name("destination")]
        if len(targets) != (0 if operator.endswith("-") else 1) or "\n" in self._text(node):
            raise self._unclear(node)  # The parser takes arguments that follow a redirection for more targets.
        if targets and not (operator.endswith("&") and targets[0].text.isdecimal()):
            self.found.append(Redirect(targets[0], ">" in operator))

    def _heredoc(self, node: Node, depth: int) -> None:
        """Its text must be plain, and must end on the line where bash would end it."""
        parts = {child.type: child for child in node.named_children}
        start, end = parts.get("heredoc_start"), parts.get("heredoc_end")
        opening = start and re.fullmatch(r"""(['"]?)(\w+)\1""", self._text(start))
        if not (start and end and opening):
            raise self._unclear(node)
        _, *lines = self._source[start.end_byte : end.end_byte].decode().split("\n")
        tabs = "\t" if any(child.type == "<<-" for child in node.children) else ""
        ends = [number for number, line in enumerate(lines, 1) if line.lstrip(tabs) == opening[2]]
        if ends != [len(lines)] or self._source[end.end_byte : end.end_byte + 1] not in b"\n":
            raise self._unclear(node)
        if not opening[1] and re.search(r"[$`\\]", "".join(lines)):
            raise UnclearError("it has a here-document that the shell expands")
        for child in node.named_children:
            if child.type not in ("heredoc_start", "heredoc_body", "heredoc_end"):
                self.statement(child, depth + 1)

    def _word(self, node: Node, depth: int) -> Word:
        text = self._text(node)
        bare = list(self._unquoted(node, depth))
        unquoted = "".join(filter(None, bare))
        if None in bare or re.search(r",|\.\.", unquoted.partition("{")[2]):
            return Word(text, known=False)
        try:
            (plain,) = shlex.split(text)
        except ValueError:
            raise self._unclear(node) from None
        return Word(plain, glob=bool(re.search(r"[*?\[]", unquoted)))

    def _unquoted(self, node: Node, depth: int) -> Iterator[str | None]:
        """The parts of a word that are outside quotes, and None for each part that the shell computes."""
        text = self._text(node)
        unescaped = re.sub(r"\\.", "", text)
        match node.type:
            case "command_name" | "concatenation" | "string":
                for child in node.children:
                    yield from self._unquoted(child, depth + 1)
            case "word" | "number" if not re.search(r"""[\s`$;&|<>()'"]""", unescaped):
                yield unescaped
            case "string_content" if not re.search(r"`|\$[\w({\[]", unescaped):
                pass
            case "raw_string" | '"':
                pass
            case "$" if node.parent and node.parent.type == "string" and self._source[node.end_byte] == ord('"'):
                pass
            case "simple_expansion" | "expansion" if re.fullmatch(r"\$(\w+|[?$!#@*]|\{\w+\})", text):
                yield None
            case "command_substitution" | "process_substitution" if not re.match(r"`.*[\\'\"#]|\$\(\(", text, re.S):
                self._substitutions += 1
                if self._substitutions > MAX_SUBSTITUTIONS:
                    raise UnclearError(f"its substitutions are nested more than {MAX_SUBSTITUTIONS} deep")
                for child in node.named_children:
                    self.statement(child, depth + 1)
                self._substitutions -= 1
                yield None
            case _:
                raise self._unclear(node)

    def _text(self, node: Node) -> str:
        return self._source[node.start_byte : node.end_byte].decode(errors="replace")

    def _unclear(self, node: Node) -> UnclearError:
        return UnclearError(f"what {self._text(node)[:40]!r} does cannot be told from its text")
