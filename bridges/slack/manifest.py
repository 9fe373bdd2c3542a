"""What `init --bridge slack` prints."""

import json

from headrace.bridges.hosting import Guide
from headrace.bridges.slack.webhook import PATH

_PLACES = ("channels", "groups", "im", "mpim")
SCOPES = (
    *("app_mentions:read", "chat:write", "files:read", "files:write", "reactions:write", "usergroups:read"),
    *(f"{place}:history" for place in _PLACES),
)
_NAME_CHARS = 35


def guide(agent: str) -> Guide:
    name = agent[:_NAME_CHARS]
    manifest = {
        "display_information": {"name": name},
        "features": {
            "bot_user": {"display_name": name, "always_online": True},
            "app_home": {"messages_tab_enabled": True, "messages_tab_read_only_enabled": False},
        },
        "oauth_config": {"scopes": {"bot": SCOPES}},
        "settings": {
            "event_subscriptions": {"bot_events": ["app_mention", *(f"message.{place}" for place in _PLACES)]},
            "interactivity": {"is_enabled": True},
            "socket_mode_enabled": True,
        },
    }
    steps = (
        "At https://api.slack.com/apps, create an app from the manifest above, and install it in your workspace.",
        "Put its Bot User OAuth Token in `.env` as SLACK_BOT_TOKEN.",
        "Under Basic Information, generate an app-level token with connections:write, and add it as SLACK_APP_TOKEN. "
        f"Or turn Socket Mode off, add SLACK_SIGNING_SECRET, and give https://YOUR-HOST{PATH} as the request URL "
        "for events and for interactivity.",
        "In headrace.toml, list your member id in `allow` under [bridges.slack]. It is in your Slack profile's menu.",
        "Run `headrace doctor`, then `headrace up`. Invite the app to a channel, and mention it.",
    )
    return Guide(json.dumps(manifest, indent=2), steps)
