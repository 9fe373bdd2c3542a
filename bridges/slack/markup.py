"""Between Markdown and Slack's own markup, in which every ping needs a `<`."""

import re

from headrace.bridges.chat.splitting import FENCE, closes

_INLINE = re.compile(
    r"(?P<code>`[^`]+`)"
    r"|!?\[(?P<label>[^\[\]]+)\]\((?P<url>https?://[^\s()|]+)\)"
    r"|https?://\S+"
    r"|(?<![\w*])\*\*(?P<bold>[^\s*](?:[^*]*[^\s*])?)\*\*(?![\w*])"
    r"|~~(?P<struck>[^~]+)~~"
)
_HEADING = re.compile(r"#{1,6} +(.+)")
_REFERENCE = re.compile(r"<([^<>|]*)(?:\|([^<>]*))?>")


def escaped(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def to_slack(markdown: str) -> str:
    lines, marker = [], None
    for line in escaped(markdown).split("\n"):
        fence = FENCE.match(line)
        if fence and (marker is None or closes(fence, marker)):
            marker = None if marker else fence[2]
            lines.append("```")  # Slack would show a language as code.
        elif marker:
            lines.append(line)
        elif heading := _HEADING.fullmatch(line):
            lines.append(_inline(heading[1]) if "*" in heading[1] else f"*{_inline(heading[1].strip())}*")
        else:
            lines.append(_inline(line))
    return "\n".join(lines)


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
        return f"~{found['struck']}~" if found["struck"] else found[0]

    return _INLINE.sub(converted, line)
