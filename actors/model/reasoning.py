"""The reasoning in a reply, gathered in the form in which its provider wants it back."""

from headrace.actors.model.chunks import Delta, Opaque
from headrace.messages.base import encode


class Reasoning:
    def __init__(self) -> None:
        self._text: list[str] = []
        self.blocks: list[Opaque] = []
        self._details: list[Opaque] = []
        self._items: list[Opaque] = []
        self._signatures: list[str] = []

    def add(self, delta: Delta) -> int:
        """Returns about how much was added."""
        size = 0
        if delta.reasoning_content:
            self._text.append(delta.reasoning_content)
            size += len(delta.reasoning_content)
        for fragment in delta.thinking_blocks or ():
            size += _join(self.blocks, fragment, "thinking")
        for fragment in delta.reasoning_details or ():
            size += _join(self._details, fragment, "summary" if "summary" in fragment else "text")
        for item in delta.reasoning_items or ():
            if item not in self._items:
                self._items.append(item)
                size += len(encode(item))
        if delta.provider_specific_fields:
            for signature in delta.provider_specific_fields.thought_signatures or ():
                self._signatures.append(signature)
                size += len(signature)
        return size

    def fields(self) -> Opaque | None:
        """More fields for the assistant's message."""
        found = {
            # A block that was cut off before its signature would be refused.
            "thinking_blocks": [block for block in self.blocks if block.get("signature") or block.get("data")],
            "reasoning_details": self._details,
            "reasoning_items": self._items,
            "reasoning_content": "" if self.blocks or self._details else "".join(self._text),
            "provider_specific_fields": self._signatures and {"thought_signatures": self._signatures},
        }
        return {name: value for name, value in found.items() if value} or None


def _join(blocks: list[Opaque], fragment: Opaque, text_field: str) -> int:
    """A block comes in fragments of text, and ends with its signature."""
    last = blocks[-1] if blocks else {}
    text = fragment.get(text_field) or ""
    if (
        isinstance(last.get(text_field), str)
        and isinstance(text, str)
        and not last.get("signature")
        and all(last.get(field) == fragment.get(field) for field in ("type", "index"))
    ):
        last.update({field: value for field, value in fragment.items() if value and field != text_field})
        last[text_field] += text
        return len(text) + len(str(fragment.get("signature") or ""))
    blocks.append(dict(fragment))
    return len(encode(fragment))
