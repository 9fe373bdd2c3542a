"""What an executor holds for its runs' sandboxes: its secrets, its proxy and its guests, each made on first use."""

import re
from base64 import b64encode
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from headrace.actors.executor import guests
from headrace.actors.executor.scratch import scratch_folder
from headrace.config.secrets import expand
from headrace.errors import SetupError
from headrace.messages.sandbox import GUESTS, Credential, SandboxPolicy
from headrace.sandbox_agents.wire import Guest, Proxy

if TYPE_CHECKING:
    from headrace.actors.executor.proxy.server import Proxies

_HEADER_VALUE = re.compile(r"[!-~]([ -~]*[!-~])?")


class Provisions(ExitStack):
    def __init__(self, ceiling: SandboxPolicy, data: Path) -> None:
        super().__init__()
        self._ceiling = ceiling
        self._data = data
        self._guests: dict[tuple[str, str], Guest] = {}
        self._credentials = {name: (each.hosts, _header(name, each)) for name, each in ceiling.credentials.items()}
        for value in ceiling.env.values():
            expand(value)

    @cached_property
    def scratch(self) -> Path:
        return self.enter_context(scratch_folder(self._data / "scratch"))

    def variables(self, policy: SandboxPolicy) -> dict[str, str]:
        return {name: expand(value) for name, value in policy.env.items()}

    def proxy(self, policy: SandboxPolicy) -> Proxy | None:
        if not policy.allow_hosts or policy.backend == "local":
            return None
        return self._proxies.proxy(policy.allow_hosts, tuple(policy.credentials))

    def guest(self, policy: SandboxPolicy) -> Guest | None:
        """The first call for an image blocks while it is pulled."""
        if policy.backend not in GUESTS:
            return None
        assert policy.image
        if (key := (policy.backend, policy.image)) not in self._guests:
            if policy.backend == "container":
                self._guests[key] = guests.container(self._ceiling.engine, policy.image, self._kit)
            else:
                self._guests[key] = guests.machine(policy.image, self._kit)
        return self._guests[key]

    @cached_property
    def _kit(self) -> Path:
        return guests.pack_kit(self.scratch / "kit")

    @cached_property
    def _proxies(self) -> "Proxies":
        from headrace.actors.executor.proxy.server import Proxies

        proxies = Proxies(self.scratch, self._credentials)
        self.callback(proxies.close)
        return proxies


def _header(name: str, credential: Credential) -> tuple[bytes, bytes]:
    value = expand(credential.value).strip()
    if credential.username is not None:
        value = "Basic " + b64encode(f"{credential.username}:{value}".encode()).decode()
    if not _HEADER_VALUE.fullmatch(value):
        raise SetupError(f"The credential {name} holds a character that no header can. Correct its variable.")
    return credential.header.encode(), value.encode()
