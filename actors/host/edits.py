"""A rewritten history as its differences from the one before, so that the journal never holds a copy."""

from collections.abc import Sequence
from difflib import SequenceMatcher

from headrace.actors.host.visit import AuthorError
from headrace.messages.base import encode
from headrace.messages.entries import Submitted
from headrace.messages.history import Edit, Note, Step
from headrace.run.state import Item


def edits_between(old: Sequence[Item], new: Sequence[Item]) -> tuple[Edit, ...]:
    if not (isinstance(new, list | tuple) and new and all(isinstance(item, Item) for item in new)):
        raise AuthorError("`history` must be a list of Message, Note and Step items, and not an empty one.")
    shorter = min(len(old), len(new))
    head = next((n for n in range(shorter) if old[n] != new[n]), shorter)
    tail = next((n for n in range(shorter - head) if old[-1 - n] != new[-1 - n]), shorter - head)
    before, after = old[head : len(old) - tail], new[head : len(new) - tail]
    try:
        matcher = SequenceMatcher(None, list(map(encode, before)), list(map(encode, after)), autojunk=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise AuthorError(f"`history` is not valid: {error}.") from None
    return tuple(
        Edit(head + start, head + end, tuple(map(_stored, after[first:last])))
        for kind, start, end, first, last in matcher.get_opcodes()
        if kind != "equal"
    )


def _stored(item: Item) -> Note | Step:
    """Only a task makes a message, so one that is changed or moved lives on as its text."""
    if not isinstance(item, Submitted):
        return item
    if item.files or item.context is not None:
        raise AuthorError(
            "It changed or moved a Message with files or a context, which would lose them. "
            "Keep it in place and add a Note, or put a Note in its place."
        )
    return Note(item.text)
