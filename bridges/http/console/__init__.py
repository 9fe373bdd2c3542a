"""Serving the web console: the files in `static`, which hold no data and so need no token."""

import re
from base64 import b64encode
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from aiohttp import web

_STATIC = Path(__file__).parent / "static"
_PAGE = "index.html"
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".svg": "image/svg+xml",
}


class _File(NamedTuple):
    body: bytes
    media_type: str


def add_to(app: web.Application) -> None:
    app.router.add_get("/", _serve)
    app.router.add_get("/console/{path:.+}", _serve)


async def _serve(request: web.Request) -> web.Response:
    if (file := _files().get(request.path)) is None:
        raise web.HTTPNotFound
    caching = {"Cache-Control": "no-cache" if request.path == "/" else "max-age=31536000, immutable"}
    return web.Response(body=file.body, headers=_headers() | caching, content_type=file.media_type, charset="utf-8")


@cache
def _files() -> dict[str, _File]:
    """By path. Those of the page's parts have a hash of all, so a browser keeps them, and never mixes two releases."""
    found = {
        file.relative_to(_STATIC).as_posix(): _File(file.read_bytes(), _TYPES[file.suffix])
        for file in sorted(_STATIC.rglob("*"))
        if file.suffix in _TYPES
    }
    folder = f"console/{sha256(b''.join(file.body for file in found.values())).hexdigest()[:12]}/"
    page = found.pop(_PAGE)
    parts = {f"/{folder}{path}": file for path, file in found.items()}
    return parts | {"/": page._replace(body=page.body.replace(b"console/", folder.encode()))}


@cache
def _headers() -> dict[str, str]:
    (import_map,) = re.findall(rb'<script type="importmap">(.*?)</script>', _files()["/"].body)
    policy = (
        "default-src 'none'",
        f"script-src 'self' 'sha256-{b64encode(sha256(import_map).digest()).decode()}'",
        "style-src 'self'",
        "img-src 'self'",
        "connect-src 'self'",
        "base-uri 'none'",
        "form-action 'none'",
        "frame-ancestors 'none'",
        "require-trusted-types-for 'script'",
        "trusted-types 'none'",
    )
    return {
        "Content-Security-Policy": "; ".join(policy),
        "Cross-Origin-Opener-Policy": "same-origin",
        "Cross-Origin-Resource-Policy": "same-origin",
        "Referrer-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
    }
