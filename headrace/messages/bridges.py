"""`[bridges]`: the outside channels that `up` hosts. Their secrets are in variables, and never here."""

from typing import Annotated, Literal

from msgspec import Meta

from headrace.messages.base import Data
from headrace.messages.behaviour import Name, OnBusy


class Chat(Data, frozen=True, forbid_unknown_fields=True):
    """What every chat bridge can be told."""

    allow: tuple[str, ...] = ()
    """The user ids that may start runs and decide requests, or `*` for everyone."""
    agent: Name | None = None
    """Who answers where no route matches. Unset, the folder's agent, or else the only one published."""
    routes: dict[str, Name] = {}
    """From a channel, or a glob, to its agent. The first that matches counts."""
    post_to: tuple[str, ...] = ()
    """Channels, or globs, in which the bridge may post without having been spoken to."""
    on_busy: OnBusy = "steer"
    """What becomes of a message that arrives during a turn."""
    pace_secs: Annotated[float, Meta(ge=0, le=60)] | None = None
    """The pause between two messages in a channel. Unset, what the platform advises."""


class Slack(Chat, frozen=True):
    groups: tuple[str, ...] = ()
    """The ids of user groups whose members count as allowed."""
    mode: Literal["auto", "events", "socket"] = "auto"
    """How events arrive. `auto` is Socket Mode if `SLACK_APP_TOKEN` is set."""


class Telegram(Chat, frozen=True):
    webhook_url: Annotated[str, Meta(pattern=r"^https://\S+$")] | None = None
    """The public address of `/telegram`, which the bridge gives to Telegram when it starts."""


class Discord(Chat, frozen=True):
    roles: tuple[str, ...] = ()
    """The ids of roles whose members count as allowed."""


class GitHub(Chat, frozen=True):
    repositories: tuple[str, ...] = ()
    """Those that it serves, as `owner/name` or a glob. Unset, those of the account that owns the app."""
    labels: tuple[str, ...] = ()
    """Labels, or globs, that set the agent to work on the issue or pull request that gets one."""
    pull_requests: bool = True
    """Whether a run's changes are pushed and offered as a pull request."""


class HttpApi(Data, frozen=True, forbid_unknown_fields=True):
    hosts: tuple[Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_.-]{1,253}\Z")], ...] = ()
    """The host names by which the API is reached, beside `localhost` and IP addresses. Any other is refused."""


class Bridges(Data, frozen=True, forbid_unknown_fields=True):
    slack: Slack | None = None
    """With this table, `up` hosts the Slack bridge."""
    telegram: Telegram | None = None
    """The same for Telegram."""
    github: GitHub | None = None
    """The same for GitHub."""
    discord: Discord | None = None
    """The same for Discord."""
    http: HttpApi | None = None
    """The same for the HTTP API."""

    def configured(self) -> list[str]:
        return [kind for kind in self.__struct_fields__ if getattr(self, kind) is not None]
