"""From a policy to what the sandbox process is told about a run."""

import sys
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from headrace.actors.executor.ceiling import Grant, check, grant
from headrace.actors.executor.env_secrets import masked_values
from headrace.actors.executor.folders import Folders
from headrace.actors.executor.provisions import Provisions
from headrace.bus.embedded.home import home
from headrace.config import project, scripts, trust
from headrace.errors import SetupError, UsageError
from headrace.messages.sandbox import SandboxPolicy
from headrace.sandbox_agents.wire import Limits, Spec


class Specs:
    """Paths are resolved and checked once, before any command could have put a link in their place."""

    def __init__(
        self, ceiling: SandboxPolicy, folders: Folders, in_place: Path | None, controls: Iterable[str] = ()
    ) -> None:
        check(ceiling)
        self.ceiling = ceiling
        self.provisions = Provisions(ceiling, folders.data)
        self._folders = folders
        self._hidden = (folders.data, home().resolve())
        self.in_place = in_place and in_place.resolve()
        self._controls = _all_controls(controls, self.in_place) if self.in_place else ()
        self._roots = {root: _resolved(root) for root in ceiling.readable_roots + ceiling.writable_roots}
        for hidden in self._hidden:
            if self.in_place and hidden.is_relative_to(self.in_place):
                raise UsageError(
                    f"Cannot work in {self.in_place}: it holds {hidden}, where Headrace keeps keys and other runs. "
                    "Name a folder further down, or move that one with --data or HEADRACE_HOME."
                )
            for root, path in self._roots.items():
                if path.is_relative_to(hidden) or (root in ceiling.writable_roots and hidden.is_relative_to(path)):
                    raise SetupError(
                        f"The root {root} under [sandbox] overlaps {hidden}, where Headrace keeps keys and other "
                        "runs. Name another folder."
                    )

    def close(self) -> None:
        self.provisions.close()

    def grant(self, wish: SandboxPolicy) -> Grant:
        return grant(wish, self.ceiling)

    def policy(self, wish: SandboxPolicy) -> SandboxPolicy:
        granted = self.grant(wish)
        if granted.refusal:
            raise SetupError(granted.refusal)
        return granted.policy

    def unshared(self, policy: SandboxPolicy) -> SandboxPolicy:
        """Without the roots that any run can write in, or below."""
        shared = [self._roots[root] for root in self.ceiling.writable_roots]

        def is_apart(root: str) -> bool:
            path = self._roots[root]
            return not any(path.is_relative_to(other) or other.is_relative_to(path) for other in shared)

        return replace(policy, writable_roots=(), readable_roots=tuple(filter(is_apart, policy.readable_roots)))

    def spec(self, run: str, policy: SandboxPolicy, *, in_place: bool) -> Spec:
        """`policy` is one that was granted."""
        return Spec(
            workspace=str(self.in_place if in_place else self._folders.workspace(run)),
            private=str(self._folders.private(run)),
            limits=Limits(
                policy.idle_secs,
                policy.max_output_bytes,
                policy.max_processes,
                policy.max_memory_mib,
                policy.max_file_mib,
            ),
            confined=policy.backend != "local",
            deny_network=policy.deny_network or bool(policy.allow_hosts),
            in_place=in_place,
            guarded=in_place and policy.guard_workspace,
            controls=self._controls if in_place else (),
            readable=tuple(str(self._roots[root]) for root in policy.readable_roots),
            writable=tuple(str(self._roots[root]) for root in policy.writable_roots),
            hidden=tuple(map(str, self._hidden)),
            guest=self.provisions.guest(policy),
            proxy=self.provisions.proxy(policy),
            variables=self.provisions.variables(policy),
            secrets=masked_values(policy),
        )


def _all_controls(own: Iterable[str], workspace: Path) -> tuple[str, ...]:
    """A trusted folder needs no naming, so one agent must not change it for another."""
    paths = {*own, *project.shared_controls()}
    # Headrace's next start runs from these, and is not confined.
    prefixes = (Path(prefix).resolve() for prefix in (sys.prefix, sys.base_prefix))
    paths.update(str(prefix) for prefix in prefixes if workspace in prefix.parents)
    paths.update(scripts.controls_in(project.global_config()))
    for folder in trust.trusted():
        paths.update(scripts.controls_of(folder))
        if folder.is_relative_to(workspace) and folder.is_dir():
            paths.update(project.controls(folder, () if project.has_own_agent(folder) else None))
    return tuple(sorted(paths))


def _resolved(root: str) -> Path:
    try:
        path = Path(root).expanduser().resolve(strict=True)
    except (OSError, RuntimeError):
        raise SetupError(f"The root {root} under [sandbox] does not exist here. Make it, or take it out.") from None
    if path.parts[1:2] in ((), ("proc",)) or path == Path("/dev"):
        raise SetupError(
            f"The root {root} under [sandbox] would replace the sandbox's own. Name a folder further down."
        )
    return path
