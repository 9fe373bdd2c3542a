"""Between Markdown and Slack's own markup, in which every ping needs a `<`."""

import re

from headrace.bridges.chat.markdown import INLINE, lines

_REFERENCE = re.compile(r"<([^<>|]*)(?:\|([^<>]*))?>")
_URL_PIECE = r"&amp;|\([^\s|&()]*\)|[^\s|&()`]"
_URL = re.compile(rf"""https?://(?:{_URL_PIECE})*(?![.,:;!?'"*])(?:{_URL_PIECE})""")
"""In escaped text. With `parse=none`, Slack makes no link of a bare address."""


def _escaped(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def to_slack(markdown: str) -> str:
    written = []
    for kind, line in lines(_escaped(markdown)):
        if kind == "fence":
            written.append("```")  # Slack would show a language as code.
        elif kind == "code":
            written.append(line)
        else:
            written.append(f"*{_inline(line)}*" if kind == "heading" and "*" not in line else _inline(line))
    return "\n".join(written)


def from_slack(text: str, bot: str) -> str:
    """What the person typed, without the bot's mention."""

    def plain(found: re.Match[str]) -> str:
        target, label = found.groups()
        if target == f"@{bot}":
            return ""
        if target.startswith(("@", "#")):
            return target[0] + (label or target[1:])
        if target.startswith("!"):
            return label or f"@{target[1:]}"
        if label and target.removeprefix("mailto:").removeprefix("http://") == label:
            return str(label)
        return f"{label} ({target})" if label and label != target else target

    return _REFERENCE.sub(plain, text).replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&").strip()


def mentions(text: str, bot: str) -> bool:
    return any(found[1] == f"@{bot}" for found in _REFERENCE.finditer(text))


def _inline(line: str) -> str:
    def converted(found: re.Match[str]) -> str:
        if found["url"]:
            return f"<{found['url']}|{found['label']}>"
        if found["bold"]:
            return f"*{_inline(found['bold'])}*"
        if found["struck"]:
            return f"~{found['struck']}~"
        return found[0] if found["code"] else _URL.sub(r"<\g<0>>", found[0])

    return INLINE.sub(converted, line)
