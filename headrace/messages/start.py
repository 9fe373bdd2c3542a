"""The files that a task brings for its run's workspace to start with."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from msgspec import Meta

from headrace.errors import UsageError
from headrace.messages.base import Data

MAX_PACKED_BYTES = 256 << 20
PART_BYTES = 16 << 20
"""Within what a submitter's key may upload as one object."""
MAX_TEXT_FILES = 1000

_Part = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
_REF = re.compile(r"\w[^\x00-\x20\x7f~^:?*\[\\]{0,254}")
_URL = re.compile(r"[!-\[\]-~]{1,2048}")


class Start(Data, frozen=True, forbid_unknown_fields=True):
    """One of `files`, `archive`, `blobs` and `repository`."""

    files: Annotated[dict[str, str], Meta(max_length=MAX_TEXT_FILES)] | None = None
    """Each file's text, by its path."""
    archive: bytes | None = None
    """A tar archive, plain or gzipped. In base64 on the wire."""
    blobs: Annotated[tuple[_Part, ...], Meta(max_length=64)] = ()
    """In place of `archive`: the objects that hold its parts, in order."""
    repository: str | None = None
    """An HTTP or HTTPS URL, which is cloned inside the sandbox."""
    ref: str | None = None
    """With `repository`: a branch, a tag, a whole ref's name or a commit's full hash."""


def check_start(start: Start) -> None:
    """No error repeats the URL, which may hold a secret."""
    if sum(map(bool, (start.files, start.archive, start.blobs, start.repository))) != 1:
        raise UsageError("A task's `start` needs exactly one of `files`, `archive`, `blobs` and `repository`.")
    if len(start.archive or b"") > MAX_PACKED_BYTES:
        raise UsageError(f"The task's archive has more than {MAX_PACKED_BYTES >> 20} MiB, the limit. Send less.")
    for path in start.files or ():
        if "\0" in path or path.rpartition("/")[2] in ("", "."):
            raise UsageError(f"No starting file can be named {path[:200]!r}. Give a path such as src/app.py.")
    if start.ref is not None and not start.repository:
        raise UsageError("A `ref` needs a repository's URL. A folder is sent as it is.")
    if start.ref is not None and not _REF.fullmatch(start.ref):
        raise UsageError(f"The ref {start.ref[:80]!r} is not a branch, a tag or a commit's hash.")
    if start.repository:
        _check_url(start.repository)


def _check_url(text: str) -> None:
    try:
        url = urlsplit(text)
        is_web = bool(_URL.fullmatch(text) and url.scheme in ("http", "https") and url.hostname and url.port != 0)
    except ValueError:
        is_web = False
    if not is_web:
        raise UsageError("A repository is named by an https:// or http:// URL. Send a local one as a folder.")
    if "@" in url.netloc or url.query or url.fragment:
        raise UsageError(
            "The repository's URL has a user, a password, a `?` or a `#`, and tasks are stored. "
            "Take that out, and put any credential under [sandbox.credentials]."
        )
