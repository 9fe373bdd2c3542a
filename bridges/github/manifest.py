"""What `init --bridge github` prints."""

import json
from urllib.parse import urlencode

from headrace.bridges.github.api import GRANTS
from headrace.bridges.github.events import ACTIONS
from headrace.bridges.github.webhook import PATH
from headrace.bridges.hosting import Guide

_NAME_CHARS = 34


def permissions(pull_requests: bool) -> dict[str, str]:
    return GRANTS["talk"] | (GRANTS["push"] if pull_requests else {})


def guide(agent: str) -> Guide:
    name, granted, site = agent[:_NAME_CHARS], permissions(True), "https://YOUR-HOST"
    manifest = {
        "name": name,
        "url": site,
        "public": False,
        "hook_attributes": {"url": site + PATH},
        "default_permissions": granted,
        "default_events": list(ACTIONS),
    }
    form = {"name": name, "public": "false", "webhook_active": "true", **granted, "events[]": list(ACTIONS)}
    steps = (
        f"Open this form, which has the settings above: https://github.com/settings/apps/new?{urlencode(form, True)} "
        "For an organisation's app, put /organizations/NAME before /settings.",
        f"Enter any homepage, {site}{PATH} as the webhook's URL, and a long random secret. "
        "Put that secret in `.env` as GITHUB_WEBHOOK_SECRET.",
        "Create the app. Add its App ID as GITHUB_APP_ID. Generate a private key, keep the file outside the agent's "
        "folder, and add its path as GITHUB_APP_PRIVATE_KEY.",
        "Install the app on your repositories. Whoever has write access to one can use it there.",
        "Run `headrace doctor`, then `headrace up`. Mention the app in an issue or a pull request.",
    )
    return Guide(json.dumps(manifest, indent=2), steps)
