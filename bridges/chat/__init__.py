"""The engine under every chat bridge. A bridge is a `Platform`, and something that calls `Inbox.accept`."""

from headrace.bridges.chat.calls import Response, download, form, is_at, request, session
from headrace.bridges.chat.duty import on_one_replica
from headrace.bridges.chat.engine import connect
from headrace.bridges.chat.failures import PermanentError, RateLimitedError, TemporaryError, TokenError
from headrace.bridges.chat.hearing import background, despite_outage, keep_trying
from headrace.bridges.chat.inbox import Inbox
from headrace.bridges.chat.platform import Attachment, Button, Event, Outgoing, Place, Platform
from headrace.bridges.chat.splitting import utf8_bytes, utf16_units
from headrace.bridges.chat.variables import api_url, secret, token
from headrace.messages.bridges import Chat as Settings

__all__ = [
    "Attachment",
    "Button",
    "Event",
    "Inbox",
    "Outgoing",
    "PermanentError",
    "Place",
    "Platform",
    "RateLimitedError",
    "Response",
    "Settings",
    "TemporaryError",
    "TokenError",
    "api_url",
    "background",
    "connect",
    "despite_outage",
    "download",
    "form",
    "is_at",
    "keep_trying",
    "on_one_replica",
    "request",
    "secret",
    "session",
    "token",
    "utf8_bytes",
    "utf16_units",
]
