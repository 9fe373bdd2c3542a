"""Serving the web console: the files in `static`, which hold no data and so need no token."""

import re
from base64 import b64encode
from functools import cache
from hashlib import sha256
from pathlib import Path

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


def add_to(app: web.Application) -> None:
    app.router.add_get("/", _serve)
    app.router.add_get("/console/{path:.+}", _serve)


async def _serve(request: web.Request) -> web.Response:
    path = request.match_info.get("path", _PAGE)
    if (body := _files().get(path)) is None:
        raise web.HTTPNotFound
    headers = _headers() | {"ETag": f'"{sha256(body).hexdigest()[:16]}"'}
    if request.headers.get("If-None-Match") == headers["ETag"]:
        return web.Response(status=304, headers=headers)
    return web.Response(body=body, headers=headers, content_type=_TYPES[Path(path).suffix], charset="utf-8")


@cache
def _files() -> dict[str, bytes]:
    """Read together, so that an upgrade under a running process cannot mix two versions in one page."""
    found = (file for file in _STATIC.rglob("*") if file.suffix in _TYPES)
    return {file.relative_to(_STATIC).as_posix(): file.read_bytes() for file in found}


@cache
def _headers() -> dict[str, str]:
    (import_map,) = re.findall(rb'<script type="importmap">(.*?)</script>', _files()[_PAGE])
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
        "Cache-Control": "no-cache",
        "Content-Security-Policy": "; ".join(policy),
        "Cross-Origin-Opener-Policy": "same-origin",
        "Cross-Origin-Resource-Policy": "same-origin",
        "Referrer-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
    }
