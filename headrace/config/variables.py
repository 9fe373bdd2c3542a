"""The environment variables that Headrace reads, and the settings that some of them stand for."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from msgspec import structs

from headrace.config.diagnostics import Diagnostic, Level, closest
from headrace.config.sifting import RESTRICTING, Sifted, sift
from headrace.messages.sandbox import GUESTS

OFF = ("0", "false", "off", "no")
ON = ("1", "true", "on", "yes")
_SEARXNG = "HEADRACE_SEARXNG_URL"


@dataclass(frozen=True, slots=True)
class Variable:
    purpose: str
    key: str = ""
    """The setting that it stands for."""
    parse: Callable[[str], object] = str.lower

    @property
    def level(self) -> Level:
        return "fatal" if self.key.partition(".")[0] in RESTRICTING else "error"


def _either(word_on: str, on: object, word_off: str, off: object) -> Callable[[str], object]:
    def parse(text: str) -> object:
        if text.lower() not in (word_on, word_off, *ON, *OFF):
            raise ValueError(f"Set it to `{word_on}` or `{word_off}`.")
        return on if text.lower() in (word_on, *ON) else off

    return parse


def _backend(text: str) -> object:
    return text.lower() if text.lower() in GUESTS else _either("default", "default", "local", "local")(text)


VARIABLES = {
    "HEADRACE_HOME": Variable("Holds the global settings and resources, trust, and data. By default `~/.headrace`."),
    "HEADRACE_CONFIG": Variable("A file to read in place of the project's `headrace.toml`. It needs no trust."),
    "HEADRACE_DOTENV": Variable("With `0`, `false`, `off` or `no`, `.env` is not read."),
    "HEADRACE_MODEL": Variable("`provider/name`, or the name of an endpoint.", "model", str),
    "HEADRACE_AUTONOMY": Variable("A preset.", "autonomy"),
    "HEADRACE_SELF_REVIEW": Variable("A mode.", "self_review"),
    "HEADRACE_SANDBOX": Variable(
        "`default` or `on`; `container`; `microsandbox`; `local` or `off`.", "sandbox.backend", _backend
    ),
    "HEADRACE_SANDBOX_NETWORK": Variable(
        "`allow` or `on`; `deny` or `off`.", "sandbox.deny_network", _either("allow", False, "deny", True)
    ),
    "HEADRACE_SANDBOX_WRITABLE_ROOTS": Variable(
        "Paths with `:` between them.", "sandbox.writable_roots", lambda text: [*filter(None, text.split(os.pathsep))]
    ),
    "HEADRACE_WEB_SEARCH_PROVIDER": Variable("A provider.", "web_search.provider"),
    _SEARXNG: Variable(
        "A SearXNG server, which is used unless the variable above names another provider.",
        "web_search.base_url",
        lambda _: f"${{{_SEARXNG}}}",  # The address can hold a password.
    ),
    "BRAVE_SEARCH_API_KEY": Variable("The key for Brave's search."),
    "TAVILY_API_KEY": Variable("The key for Tavily's search."),
    "SLACK_BOT_TOKEN": Variable("The token of the [Slack](slack.md) app's bot."),
    "SLACK_APP_TOKEN": Variable("Its app-level token, for Socket Mode."),
    "SLACK_SIGNING_SECRET": Variable("Its signing secret, for the Events API."),
    "SLACK_API_URL": Variable("In place of `https://slack.com/api`."),
    "TELEGRAM_BOT_TOKEN": Variable("The token of the [Telegram](telegram.md) bot."),
    "TELEGRAM_WEBHOOK_SECRET": Variable("The secret of its webhook. Unset, the bridge polls."),
    "TELEGRAM_API_URL": Variable("In place of `https://api.telegram.org`."),
    "GITHUB_APP_ID": Variable("The id of the [GitHub](github.md) App, or its client id."),
    "GITHUB_APP_PRIVATE_KEY": Variable("Its private key: the PEM text, or the path of the file."),
    "GITHUB_WEBHOOK_SECRET": Variable("The secret of its webhook."),
    "GITHUB_INSTALLATION_ID": Variable("If set, the only installation that is served."),
    "GITHUB_API_URL": Variable("In place of `https://api.github.com`."),
    "DISCORD_BOT_TOKEN": Variable("The token of the [Discord](discord.md) application's bot."),
    "DISCORD_PUBLIC_KEY": Variable("The key with which its interactions are verified."),
    "DISCORD_API_URL": Variable("In place of `https://discord.com/api/v10`."),
    "HEADRACE_TOKEN": Variable("The bearer token of the [HTTP API](http.md). Unset, one is made."),
    "HEADRACE_ROOT": Variable("The default of `--root`."),
    "HEADRACE_REPLICAS": Variable("The default of `provision --replicas`."),
    "HEADRACE_DRAIN_SECS": Variable("The default of `--drain-secs`."),
    "HEADRACE_NAME": Variable("The default of `--name`."),
    "HEADRACE_CAPACITY": Variable("The default of `--capacity`."),
    "HEADRACE_MONITOR": Variable("The default of `--monitor`, for [health and metrics](observability.md)."),
    "HEADRACE_LOG": Variable("`debug`, `info`, `warning` (the default) or `error`."),
    "HEADRACE_THEME": Variable("The terminal's [colour theme](chat.md#colours), in place of the saved one."),
    "NATS_URL": Variable("The default of `--nats`."),
    "NATS_NKEY": Variable("The file of a key for that server. Give one way to sign in: see [Keys](keys.md)."),
    "NATS_NKEY_SEED": Variable("The key itself."),
    "NATS_CREDS": Variable("A credentials file."),
    "NATS_TOKEN": Variable("A token."),
    "NATS_USERNAME": Variable("A user."),
    "NATS_PASSWORD": Variable("That user's password."),
    "NATS_CA": Variable("A PEM file of the authorities that the server's TLS certificate is checked against."),
    "NATS_CERT": Variable("A PEM file with a TLS client certificate."),
    "NATS_KEY": Variable("A PEM file with that certificate's key."),
    "NO_COLOR": Variable("Any value turns colours off."),
}


def meant(name: str) -> str | None:
    """The variable for a setting that this name is, or seems to be."""
    prefix = "HEADRACE_"
    if not name.upper().startswith(prefix):
        return None
    close = closest(name[len(prefix) :], [each.removeprefix(prefix) for each in VARIABLES], 0.85)
    return f"{prefix}{close}" if close and f"{prefix}{close}" in VARIABLES else None


def settings_in(values: Mapping[str, str], file: str | None, provider: str) -> list[Sifted]:
    """One table for each variable that is set. `provider` is the search provider that a variable names, if any."""
    found = []
    for name in sorted(values):
        if not (known := meant(name)) or not (text := values[name].strip()):
            continue
        variable, source = VARIABLES[known], f"{name} in {file}" if file else name
        if known != name:
            found.append(Sifted(source, {}, [Diagnostic(variable.level, source, "", "Unknown variable.", None, known)]))
        elif variable.key and (name != _SEARXNG or provider in ("", "searxng")):
            found.append(_setting(variable, text, source))
            if name == _SEARXNG:
                found[-1].table["web_search"]["provider"] = "searxng"
    return found


def _setting(variable: Variable, text: str, source: str) -> Sifted:
    try:
        table: Any = variable.parse(text)
    except ValueError as error:
        return Sifted(source, {}, [Diagnostic(variable.level, source, "", str(error))])
    for part in reversed(variable.key.split(".")):
        table = {part: table}
    sifted = sift(table, source)
    sifted.diagnostics = [structs.replace(each, entry="") for each in sifted.diagnostics]
    return sifted
