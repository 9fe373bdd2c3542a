"""The slash commands. Over HTTP, Discord gives a bot these, buttons and forms, and no ordinary message."""

from headrace.bridges.chat.wording import ASK, MENU
from headrace.bridges.discord.api import Api

_STRING, _ATTACHMENT = 3, 11
_IN_SERVERS_AND_DIRECT = {"integration_types": [0], "contexts": [0, 1]}
"""An app that only a user has installed could not post its answers."""


def _option(name: str, description: str, required: bool = True, kind: int = _STRING) -> dict[str, object]:
    return {"type": kind, "name": name, "description": description, "required": required}


_REQUEST = _option("id", "The id of the request")
OPTIONS = {
    ASK: [
        _option("text", "What you want done, or your answer"),
        *(_option(name, "A file for the agent", False, _ATTACHMENT) for name in ("file", "file2", "file3")),
    ],
    "new": [_option("text", "Its first message", False)],
    "approve": [_REQUEST],
    "deny": [_REQUEST, _option("reason", "What the agent is told", False)],
    "handoff": [_option("destination", "BRIDGE:CHANNEL")],
}


async def register(api: Api) -> None:
    """They take the place of all global commands of the application. Sending the same ones again changes nothing."""
    commands = [
        {"type": 1, "name": name, "description": effect, "options": OPTIONS.get(name, [])} | _IN_SERVERS_AND_DIRECT
        for name, effect in MENU.items()
    ]
    await api.call("PUT", f"applications/{(await api.application()).id}/commands", commands)
