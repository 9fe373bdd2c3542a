"""Cutting a file where its content says, so that an insertion changes only the chunks around it.

Each byte stands for one arbitrary bit, and a cut follows wherever those bits spell a fixed pattern. That is a rolling
hash made of `translate` and `find`, which run at the speed of C.
"""

from collections.abc import Iterator
from io import FileIO

from blake3 import blake3

WHOLE_BYTES = 16 << 10
"""A file of up to this size is one chunk."""

_BITS = bytes(byte & 1 for byte in blake3(b"headrace chunks").digest(256))
_PATTERN = bytes((1, 1, 0, 1, 0, 0, 1, 1, 1, 0, 0, 0, 1, 0, 1, 0))
_FINE_BYTES = 4 << 20
"""Up to this size chunks have about 3 KiB, and beyond it about 100, which bounds their number."""
_READ_BYTES = 1 << 20


def chunks(file: FileIO, size: int) -> Iterator[bytes]:
    """Of the first `size` bytes, or as many as there are."""
    bits = 11 if size <= _FINE_BYTES else 16
    pattern, least, most = _PATTERN[:bits], 1 << (bits - 1), 1 << (bits + 2)
    left, data = size, b""
    while left and (block := file.read(min(left, _READ_BYTES))):
        left -= len(block)
        data += block
        if size > WHOLE_BYTES:
            marks, start = data.translate(_BITS), 0
            while (found := marks.find(pattern, start + least, start + most)) >= 0 or start + most <= len(data):
                end = found + bits if found >= 0 else start + most
                yield data[start:end]
                start = end
            data = data[start:]
    if data:
        yield data
