"""The app's variables."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from yarl import URL

from headrace.bridges import chat
from headrace.errors import SetupError

_WHERE_KEY = "the .pem file that the app's page generates under Private keys: its path, or its text"


@dataclass(frozen=True, slots=True)
class Credentials:
    app_id: str
    private_key: str = field(repr=False)
    webhook_secret: str = field(repr=False)
    installation: int | None
    api: URL

    @classmethod
    def read(cls) -> "Credentials":
        installation = os.environ.get("GITHUB_INSTALLATION_ID", "").strip()
        if installation and not (installation.isdecimal() and len(installation) < 20):
            raise SetupError("GITHUB_INSTALLATION_ID is not a number. It ends the address of the installation's page.")
        return cls(
            chat.token("GITHUB_APP_ID", "the App ID at the top of the app's page"),
            _private_key(),
            chat.secret("GITHUB_WEBHOOK_SECRET", "the secret that you entered under the app's Webhook"),
            int(installation) if installation else None,
            chat.api_url("GITHUB_API_URL", "https://api.github.com"),
        )

    @property
    def site(self) -> URL:
        """Where Git goes. An Enterprise Server has the API below /api/v3, and the others on a host of its own."""
        origin = self.api.origin()
        return origin if self.api.path.strip("/") else origin.with_host((origin.host or "").removeprefix("api."))


def _private_key() -> str:
    """No error repeats the value, which may be a key that lost its first line."""
    given = chat.secret("GITHUB_APP_PRIVATE_KEY", _WHERE_KEY)
    try:
        text = given if "-----BEGIN" in given else Path(given).expanduser().read_text("utf-8-sig")
        pem = text.replace("\\n", "\n")
        if isinstance(load_pem_private_key(pem.encode(), None), RSAPrivateKey):
            return pem
    except OSError as error:
        raise SetupError(f"GITHUB_APP_PRIVATE_KEY cannot be read: {error.strerror}. It is {_WHERE_KEY}.") from None
    except (ValueError, TypeError, RuntimeError, UnsupportedAlgorithm):
        pass
    raise SetupError(f"GITHUB_APP_PRIVATE_KEY is not an RSA key without a password. It is {_WHERE_KEY}.")
