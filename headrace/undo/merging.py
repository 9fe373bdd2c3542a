"""Taking one change out of a text that has been changed again."""

from difflib import SequenceMatcher

MAX_LINES = 20_000

_Hunk = tuple[int, int, list[bytes]]


def merged(base: bytes, one: bytes, other: bytes) -> bytes | None:
    """Both sets of changes to `base`. None if they touch, or if this is no text."""
    texts = [each.splitlines(keepends=True) for each in (base, one, other)]
    if any(b"\0" in each for each in (base, one, other)) or max(map(len, texts)) > MAX_LINES:
        return None
    lines, ours, theirs = texts[0], _hunks(texts[0], texts[1]), _hunks(texts[0], texts[2])
    result, at = list[bytes](), -1
    for start, end, new in sorted(ours + [hunk for hunk in theirs if hunk not in ours]):
        if start <= at:
            return None
        result += lines[max(at, 0) : start] + new
        at = end
    return b"".join(result + lines[max(at, 0) :])


def _hunks(old: list[bytes], new: list[bytes]) -> list[_Hunk]:
    """Beside equal lines, an insertion or a deletion has no one place. It is widened to all that it could have."""
    hunks: list[_Hunk] = []
    for kind, start, end, first, last in SequenceMatcher(None, old, new).get_opcodes():
        if kind == "equal":
            continue
        if kind != "replace":
            longer, low, high = (new, first, last) if kind == "insert" else (old, start, end)
            back = ahead = 0
            while back < min(start, first) and longer[low - back - 1] == longer[high - back - 1]:
                back += 1
            room = min(len(old) - end, len(new) - last)
            while ahead < room and longer[low + ahead] == longer[high + ahead]:
                ahead += 1
            hunks.append(
                (start - back, end + ahead, old[start - back : start] + new[first:last] + old[end : end + ahead])
            )
        else:
            hunks.append((start, end, new[first:last]))
    return hunks
