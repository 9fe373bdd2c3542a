"""Marking text as data for a model."""

import re
from html import escape


def tagged(tag: str, text: str, name: str | None = None) -> str:
    """Nothing in the text can close the tag."""
    inside = re.sub(rf"<(?=\s*/\s*{tag}\s*>)", "&lt;", text, flags=re.IGNORECASE)
    named = "" if name is None else f' name="{escape(name)}"'
    return f"<{tag}{named}>\n{inside}\n</{tag}>"
