"""Which objects some stored bytes may name.

No list of fields is kept, since a field that it lacked would cost data. Any 64 hex digits count, wherever they stand.
So a name must be stored as that text, and never compressed, split or in another encoding.
"""

import re
from collections.abc import Iterator

_DIGITS = 64
_HEX = re.compile(rb"[0-9a-f]{%d,}" % _DIGITS)
_SLACK = 8
"""An escape or a binary length beside a name can look like more digits."""


def named_in(data: bytes) -> Iterator[str]:
    for match in _HEX.finditer(data):
        digits = match[0].decode()
        last = len(digits) - _DIGITS
        for start in {*range(min(last, _SLACK) + 1), *range(max(last - _SLACK, 0), last + 1)}:
            yield digits[start : start + _DIGITS]
