"""Markdown for GitHub that notifies nobody, commands no other bot, hides nothing and loads nothing."""

import re
from collections.abc import Iterator

_BREAK = "\u200b"
_OPENING = re.compile(r"( *+)(`{3,}+(?!.*`)|~{3,})(.*)")
_SPAN = r"(?P<code>(?P<ticks>`+)(?!`).*?(?<!`)(?P=ticks)(?!`))"
_INLINE = re.compile(
    rf"(?P<escape>\\[\\`<&])|(?<!`){_SPAN}|(?P<tick>`+)|(?P<url>https?://[^\s`<&\\!]+)"
    r"|(?P<html><(?=[A-Za-z/!?])(?!https?://[^\s<>`]+>)|&(?=#?\w+;))|!(?=\[)"
)
_MENTION = re.compile(r"(?<![A-Za-z0-9])@(?![\s\u200b])")
_ORDER = re.compile(r"\A\s*(?=/\w)")
_CLOSING = re.compile(
    r"(?<![a-z])(clo|fi|res)(?=(?:se|x|olve)[a-z]{0,2}(?![a-z]).{0,200}?(?:#\d|gh-\d|/issues/|/pull/))",
    re.IGNORECASE | re.DOTALL,
)
_HIDDEN = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)


def harmless(markdown: str) -> str:
    """Code keeps its characters, so no doubt may be left as to what is code.

    Each fence is moved to the margin, where no list can end it. HTML and lone backticks are escaped, so that
    neither swallows a fence or pairs with the next line.
    """
    return "\n".join(line if is_code else _prose(line) for is_code, line in _lines(markdown))


def closing_nothing(text: str) -> str:
    """For what may end up in a commit's message, where even code counts."""
    return _CLOSING.sub(rf"\1{_BREAK}", text)


def plain(text: str, most: int) -> str:
    """One line, for a title."""
    line = " ".join("".join(each if each.isprintable() else " " for each in text[: 4 * most]).split())
    return closing_nothing(_quiet(line))[:most]


def code(text: str) -> str:
    """A path or a command, whatever it holds."""
    line = "".join(each if each.isprintable() else "?" for each in text[:300])
    ticks = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    return f"{ticks} {line} {ticks}" if "`" in line else f"`{line}`"


def parted(comment: str) -> tuple[str, str, str]:
    """What its writer says, the prose of that, and what they quote."""
    own, prose, quoted = list[str](), list[str](), list[str]()
    for is_code, line in _lines(comment):
        is_quote = not is_code and line.lstrip().startswith(">")
        (quoted if is_quote else own).append(line)
        if not (is_code or is_quote or line.startswith(("    ", "\t"))):
            prose.append(re.sub(rf"(?<!`){_SPAN}", "``", line))
    return "\n".join(own).strip(), _HIDDEN.sub("", "\n".join(prose)).strip(), "\n".join(quoted)


def _lines(markdown: str) -> Iterator[tuple[bool, str]]:
    """Each with whether it belongs to a block of code, which is then at the margin and is closed."""
    marker, indent = "", 0
    for line in re.split(r"\r\n?|\n", markdown):
        if marker:
            inner = line[:indent].lstrip(" ") + line[indent:]
            closes = re.fullmatch(rf" {{0,3}}{marker}{marker[0]}*[ \t]*", inner)
            yield True, marker if closes else inner
            marker = "" if closes else marker
        elif opening := _OPENING.fullmatch(line):
            indent, marker = len(opening[1]), opening[2]
            yield True, line[indent:]
        else:
            yield False, line
    if marker:
        yield True, marker


def _prose(line: str) -> str:
    # A table or a link can take a backtick for itself, and then what looked like code is not.
    linked = any("`" in word.partition(mark)[2] for word in line.split() for mark in ("://", "www."))
    sure = not (linked or re.search(r"\||\][(:]", line))
    shown, end = [], 0
    for found in _INLINE.finditer(line):
        text = found[0]
        match found.lastgroup:
            case "code":
                text = text if sure else _quiet(text).replace("&#", f"&{_BREAK}#")
            case "tick":
                text = "\\`" * len(text)
            case "url":
                text = _MENTION.sub("%40", text)
            case "html":
                text = "&lt;" if text == "<" else "&amp;"
            case None:  # GitHub would fetch an image from whatever address the model wrote.
                text += _BREAK
            case _:
                pass
        shown += [_quiet(line[end : found.start()]), text]
        end = found.end()
    return _ORDER.sub(rf"\g<0>{_BREAK}", "".join([*shown, _quiet(line[end:])]))


def _quiet(text: str) -> str:
    return _MENTION.sub(f"@{_BREAK}", text)
