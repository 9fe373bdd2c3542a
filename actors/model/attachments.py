"""The files attached to a message, as parts of its content."""

import codecs
import mimetypes
import re
from base64 import b64encode
from collections.abc import Awaitable, Callable
from functools import cache

from headrace.actors.model.briefing import tagged
from headrace.actors.model.chunks import Opaque
from headrace.actors.model.errors import ModelError
from headrace.errors import DamagedError
from headrace.messages.wire import File

MAX_FILE_BYTES = 20 << 20

Fetch = Callable[[str], Awaitable[bytes]]
Part = str | Opaque
"""Text, or an image or a PDF in the form of chat completions."""

_PDF = "application/pdf"
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
    _PDF: rb"(\xef\xbb\xbf)?\s*%PDF-",
}


async def part_of(file: File, fetch: Fetch, *, required: bool, media: bool = True) -> Part:
    """A file that is not `required` may be lost. Without `media`, only text is shown."""
    try:
        content = await fetch(file.blob) if file.blob else file.data or b""
    except DamagedError as error:
        if required:
            raise ModelError("missing_file", f"The file {file.name!r} is missing. {error} Attach it again.") from None
        return _left_out(file, "it is no longer stored")
    if len(content) > MAX_FILE_BYTES:
        return _left_out(file, f"it has more than {MAX_FILE_BYTES:,} bytes")

    stated = (file.media_type or _types().guess_type(f"/{file.name}")[0] or "").lower()
    # Providers refuse an image whose type is misstated, so its first bytes have the last word.
    found = next((kind for kind, signature in _SIGNATURES.items() if re.match(signature, content)), None)
    if found and not (file.media_type and stated.startswith("text/")):
        return _media(file, found, content) if media else _left_out(file, "the model does not accept it")
    if stated in _SIGNATURES:
        return _left_out(file, f"its content is not {stated}")
    if (text := _text(content, stated)) is not None:
        return tagged("file", text, file.name)
    return _left_out(file, f"it is {stated or 'binary'}, and only text, PDF, PNG, JPEG, GIF and WebP can be shown")


def _media(file: File, kind: str, content: bytes) -> Opaque:
    url = f"data:{kind};base64,{b64encode(content).decode()}"
    if kind == _PDF:
        return {"type": "file", "file": {"filename": file.name, "file_data": url}}
    return {"type": "image_url", "image_url": {"url": url}}


def _text(content: bytes, stated: str) -> str | None:
    encoding = "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        text = content.decode(encoding)
    except UnicodeError:
        if not stated.startswith("text/"):
            return None
        text = content.decode(encoding, errors="replace")
    return None if "\0" in text else text.replace("\r\n", "\n")


def _left_out(file: File, why: str) -> str:
    return tagged("file", f"(You cannot see this attached file: {why}.)", file.name)


@cache
def _types() -> mimetypes.MimeTypes:
    """Python's own table, which is the same on every host."""
    return mimetypes.MimeTypes()
