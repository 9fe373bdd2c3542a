"""Tokens for a server: from the client credentials grant, or from a person's login."""

import httpx2
from mcp.client import oauth

from headrace.actors.mcp.endpoint import Secrets
from headrace.bus.embedded.home import home
from headrace.errors import SetupError
from headrace.messages.mcp import McpServer

_CLIENT_NAME = "Headrace"
_USER = "operator"


async def authorisation(server: McpServer, secrets: Secrets) -> httpx2.Auth:
    """It never asks a person: without a token, a request raises `AuthorizationRequiredError`."""
    if not server.oauth_client_secret:
        return await _as_person(server, secrets, stored=(home() / "mcp").exists())
    return oauth.ClientCredentialsAuth(
        secrets.expand(server.url),
        issuer=secrets.expand(server.oauth_issuer),
        client_id=secrets.expand(server.oauth_client_id),
        client_secret=secrets.expand(server.oauth_client_secret),
        scopes=server.oauth_scopes,
    )


async def log_in(name: str, server: McpServer) -> None:
    """The authorisation code flow with PKCE. Its address is printed, and opened in a browser if there is one."""
    secrets = Secrets()
    try:
        await oauth.authorize_in_browser(await _as_person(server, secrets, stored=True))
    except oauth.OAuthError as error:
        raise SetupError(f"The login to {name} failed: {secrets.hide(str(error))}.") from None


async def log_out(server: McpServer) -> None:
    try:
        await _user(Secrets().expand(server.url), oauth.ServerSettings(), stored=True).delete_tokens()
    except oauth.OAuthError as error:
        raise SetupError(f"The tokens cannot be deleted: {error}.") from None


async def _as_person(server: McpServer, secrets: Secrets, *, stored: bool) -> oauth.UserAuth:
    url, issuer, client = secrets.expand(server.url), secrets.expand(server.oauth_issuer) or None, None
    if server.oauth_client_id:
        if issuer is None:
            issuer = (await _user(url, oauth.ServerSettings(), stored=False).discover()).authorization_server.issuer
        client = oauth.RegisteredClient(issuer=issuer, client_id=secrets.expand(server.oauth_client_id))
    settings = oauth.ServerSettings(client=client, issuer=issuer, scopes=server.oauth_scopes or None)
    return _user(url, settings, stored=stored)


def _user(url: str, settings: oauth.ServerSettings, *, stored: bool) -> oauth.UserAuth:
    store = oauth.FileOAuthStore(home() / "mcp", encryption_key=None) if stored else oauth.InMemoryOAuthStore()
    return oauth.OAuthApp(_CLIENT_NAME, store=store, server_settings={url: settings}).auth(url, user_id=_USER)
