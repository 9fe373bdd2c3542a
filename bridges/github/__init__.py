"""GitHub, as an App: issues, pull requests and review threads, with the repository in the workspace."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from msgspec import Struct
from yarl import URL

from headrace.bridges import chat
from headrace.bridges.chat.scene import matches
from headrace.bridges.github import git
from headrace.bridges.github.api import Api
from headrace.bridges.github.credentials import Credentials
from headrace.bridges.github.events import ACTIONS
from headrace.bridges.github.manifest import guide, permissions
from headrace.bridges.github.objects import User
from headrace.bridges.github.platform import PACE_SECS, GitHubPlatform
from headrace.bridges.github.sweep import keep_sweeping
from headrace.bridges.github.webhook import PATH, Webhook
from headrace.bridges.hosting import Host
from headrace.errors import SetupError
from headrace.messages.bridges import GitHub
from headrace.messages.config import Config

__all__ = ["check", "guide", "start"]


class _Hook(Struct):
    url: str = ""
    secret: str = ""
    """Only stars."""


class _Installed(Struct):
    id: int
    account: User | None = None
    permissions: dict[str, str] = {}


@asynccontextmanager
async def start(host: Host) -> AsyncIterator[None]:
    settings, credentials = host.config.bridges.github or GitHub(), Credentials.read()
    await git.check_version()
    async with chat.session() as http:
        api = Api(http, credentials, PACE_SECS if settings.pace_secs is None else settings.pace_secs)
        with chat.despite_outage("GitHub"):
            await api.app()
        platform = GitHubPlatform(api, settings, host.client)
        async with chat.connect(host, platform, settings) as inbox:
            host.app.router.add_post(PATH, Webhook(api, settings, platform, inbox, host.client).handle)
            async with chat.background(keep_sweeping(api, host)):
                yield


async def check(config: Config) -> str:
    """For `doctor`. It changes nothing."""
    settings, credentials = config.bridges.github or GitHub(), Credentials.read()
    await git.check_version()
    async with chat.session() as http:
        api, needed = Api(http, credentials), permissions(settings.pull_requests)
        app = await api.app()
        if missing := _lacking(needed, app.permissions) + [kind for kind in ACTIONS if kind not in app.events]:
            raise SetupError(f"The app lacks {', '.join(missing)}. Add that under its Permissions & events.")
        hook = (await api.call(None, "GET", "app/hook/config")).json(_Hook)
        found = [each async for page in api.pages(None, "app/installations", list[_Installed], {}) for each in page]
    if not (hook.secret and URL(hook.url).path.endswith(PATH)):
        raise SetupError(f"The app's webhook needs a secret, and the URL https://YOUR-HOST{PATH}. Set both.")
    if not (found := [each for each in found if credentials.installation in (None, each.id)]):
        where = "has no installation with GITHUB_INSTALLATION_ID" if credentials.installation else "is not installed"
        raise SetupError(f"The app {where}. See Install App on its page.")
    accounts = {each.account.login if each.account else str(each.id): each for each in found}
    owner = app.owner.login if app.owner else ""
    served = settings.repositories or [f"{name}/*" for name in accounts if credentials.installation or name == owner]
    if not served:
        raise SetupError("The app is installed only on other accounts. List `repositories` under [bridges.github].")
    for name, each in accounts.items():
        is_served = any(matches(pattern.partition("/")[0], [name]) for pattern in served)
        if is_served and (missing := _lacking(needed, each.permissions)):
            raise SetupError(f"The installation on {name} has not accepted {', '.join(missing)}. Review it there.")
    return f"@{app.slug} for {', '.join(served)}, with events at {PATH} (only GitHub can test the webhook's secret)."


def _lacking(needed: dict[str, str], granted: dict[str, str]) -> list[str]:
    return [f"{name}: {level}" for name, level in needed.items() if granted.get(name) not in (level, "write")]
