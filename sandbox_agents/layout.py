"""From a run's spec and this host to everything that its commands can reach."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

from headrace.sandbox_agents.guards import Guards, survey
from headrace.sandbox_agents.linux import landlock
from headrace.sandbox_agents.paths import outermost, within
from headrace.sandbox_agents.toolchains import Toolchains
from headrace.sandbox_agents.wire import Host, Proxy, Spec

_ENVIRONMENT = {"LANG": "C.UTF-8", "TERM": "dumb", "GIT_CONFIG_NOSYSTEM": "1", "GIT_TERMINAL_PROMPT": "0"}
_PROXIES = "HTTP_PROXY HTTPS_PROXY http_proxy https_proxy"
_TRUST = """SSL_CERT_FILE CURL_CA_BUNDLE GIT_SSL_CAINFO REQUESTS_CA_BUNDLE PIP_CERT NODE_EXTRA_CA_CERTS
    npm_config_cafile CARGO_HTTP_CAINFO"""


@dataclass(frozen=True, slots=True)
class Layout:
    spec: Spec
    namespaces: bool
    landlock_abi: int
    readable: list[str]
    writable: list[str]
    links: Mapping[str, str]
    guards: Guards
    environment: Mapping[str, str]
    shell: str

    @property
    def brokered(self) -> bool:
        """With no namespaces, the warden decides on the calls that Landlock does not cover."""
        return self.spec.confined and not self.namespaces


def refusal(spec: Spec, host: Host) -> str | None:
    """Why this host cannot enforce the spec."""
    if spec.guest:
        return None
    if spec.confined and host.no_sandbox:
        return (
            f"The default sandbox cannot run here: {host.no_sandbox}. Run the executor on Linux 5.13 or newer, or set "
            'backend = "local" under [sandbox] in headrace.toml, which runs commands with no confinement at all.'
        )
    if spec.confined and spec.guarded and host.no_namespaces and survey(spec.workspace, spec.controls).needs_mounts:
        return (
            f"The Git hooks, Git configuration, .env files or agent's own files in {spec.workspace} cannot be "
            f"guarded, because this host refuses namespaces ({host.no_namespaces}). Allow user namespaces, work "
            "without --workspace, or leave those files open to commands with guard_workspace = false under "
            "[sandbox] in headrace.toml."
        )
    return None


def lay_out(spec: Spec, host: Host, toolchains: Toolchains) -> Layout:
    namespaces = spec.confined and not spec.guest and not host.no_namespaces
    guarded = spec.guarded and (namespaces or bool(spec.guest))
    guards = Guards()
    if spec.in_place:
        toolchains = toolchains.with_project(spec.workspace)
        guards = survey(spec.workspace, spec.controls)
    system = toolchains.roots if spec.guest else ()
    if spec.guest:
        toolchains = Toolchains((), {}, {}, "")
    outside = [folder for folder in guards.outside if not within(folder, spec.hidden)]
    writable = outermost([spec.workspace, spec.home, spec.tmp, *spec.writable, *outside])
    readable = [
        root
        for root in outermost([*toolchains.roots, *spec.readable])
        if not within(root, [*spec.hidden, *writable]) and os.path.exists(root)
    ]
    if guarded and host.landlock_abi:
        guards.show_tracked(lambda: landlock.restrict_to_reading(host.landlock_abi, [*system, *readable, *writable]))
    # The path of a Unix socket must be short, and many programs put one in TMPDIR.
    own = {"HOME": spec.home, "TMPDIR": "/tmp" if namespaces else spec.tmp}
    return Layout(
        spec,
        namespaces,
        host.landlock_abi,
        [*readable, *spec.lent, *([spec.proxy.folder] if spec.proxy else [])],
        writable,
        {**guards.links, **toolchains.links},
        guards if guarded else Guards(),
        {**_ENVIRONMENT, **toolchains.environment, **own, **spec.variables, **proxy_variables(spec.proxy)},
        toolchains.shell,
    )


def proxy_variables(proxy: Proxy | None) -> dict[str, str]:
    if not proxy:
        return {}
    return {
        **dict.fromkeys(_PROXIES.split(), f"http://127.0.0.1:{Proxy.PORT}"),
        **dict.fromkeys(("NO_PROXY", "no_proxy"), "localhost,127.0.0.1,::1"),
        **dict.fromkeys(_TRUST.split() if proxy.adds_credentials else (), f"{proxy.folder}/{Proxy.CERTIFICATES}"),
        "NODE_USE_ENV_PROXY": "1",
    }
