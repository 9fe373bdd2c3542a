"""What a run gets of the policy that its agent wishes for, under the executor's own."""

from dataclasses import dataclass

from msgspec.structs import replace

from headrace.config.secrets import has_reference
from headrace.errors import SetupError
from headrace.messages.hosts import Hosts
from headrace.messages.sandbox import GUESTS, Backend, SandboxPolicy

_FIX = (
    "An operator permits more under [sandbox] in the executor's global config.toml, "
    "or by starting the executor with this agent's --agent."
)


@dataclass(frozen=True, slots=True)
class Grant:
    policy: SandboxPolicy
    refusal: str | None = None
    """Why the run cannot work here."""
    narrowed: str | None = None
    """What the run works without."""


def permitted(ceiling: SandboxPolicy) -> tuple[Backend, ...]:
    return ceiling.backends or (ceiling.backend,)


def images(ceiling: SandboxPolicy) -> list[str]:
    return list(dict.fromkeys(filter(None, (ceiling.image, *ceiling.images))))


def check(ceiling: SandboxPolicy) -> None:
    if ceiling.backend not in permitted(ceiling):
        raise SetupError(
            f"The sandbox `{ceiling.backend}` is not among the `backends` under [sandbox]: "
            f"{', '.join(ceiling.backends)}. Set `backend` to one of those."
        )
    for backend in permitted(ceiling):
        if backend in GUESTS and not images(ceiling):
            raise SetupError(f"The sandbox `{backend}` needs an image. Set `image` under [sandbox].")
    if problem := _contradiction(ceiling):
        raise SetupError(problem)


def grant(wish: SandboxPolicy, ceiling: SandboxPolicy) -> Grant:
    if wish == ceiling and bool(wish.image) == (wish.backend in GUESTS):
        return Grant(wish)
    is_open = not ceiling.deny_network and not ceiling.allow_hosts
    may_read = ceiling.readable_roots + ceiling.writable_roots
    policy = replace(
        wish,
        backend=_backend(wish, ceiling),
        image=wish.image or next(iter(images(ceiling)), None),
        deny_network=wish.deny_network or not is_open,
        readable_roots=tuple(root for root in wish.readable_roots if root in may_read),
        writable_roots=tuple(root for root in wish.writable_roots if root in ceiling.writable_roots),
        guard_workspace=wish.guard_workspace or ceiling.guard_workspace,
        **{key: min(getattr(wish, key), getattr(ceiling, key)) for key in SandboxPolicy.LIMITS},
    )
    hosts = {"host": (wish.allow_hosts, ()), "setup host": (wish.setup_hosts, ceiling.setup_hosts)}
    refused = [
        *([f"the sandbox `{policy.backend}`"] if not _may_use(policy.backend, ceiling) else []),
        *([f"the image {wish.image}"] if wish.image and wish.image not in images(ceiling) else []),
        *(
            f"the {kind} {host}"
            for kind, (wished, more) in hosts.items()
            for host in wished
            if not (is_open or Hosts.parse(host).among(ceiling.allow_hosts + more))
        ),
        *(f"the credential {name}" for name, each in wish.credentials.items() if ceiling.credentials.get(name) != each),
        *(
            f"the credential {name} outside setup"
            for name, each in wish.credentials.items()
            if ceiling.credentials.get(name) == each
            and each.hosts.among(wish.allow_hosts)
            and not each.hosts.among(ceiling.allow_hosts)
        ),
        *(
            f"the variable {name}"
            for name, value in wish.env.items()
            if has_reference(value) and ceiling.env.get(name) != value
        ),
    ]
    if refused:
        return Grant(policy, f"This executor does not permit {', '.join(refused)}. {_FIX}")
    kept = policy.readable_roots + policy.writable_roots
    narrowed = [
        *(["the sandbox `local`"] if wish.backend == "local" != policy.backend else []),
        *(["an open network"] if policy.deny_network and not (wish.deny_network or wish.allow_hosts) else []),
        *(f"reading {root}" for root in wish.readable_roots if root not in kept),
        *(f"writing {root}" for root in wish.writable_roots if root not in policy.writable_roots),
    ]
    notes = [f"This run works without what its executor does not permit: {', '.join(narrowed)}. {_FIX}"] * bool(
        narrowed
    )
    is_for_others = wish == ceiling and any(backend in GUESTS for backend in ceiling.backends)
    if wish.image and policy.backend not in GUESTS and not is_for_others:
        notes.append(f'Commands run on the host, not in the image {wish.image}: that needs backend = "container".')
    return Grant(policy, _contradiction(policy), " ".join(notes) or None)


def _backend(wish: SandboxPolicy, ceiling: SandboxPolicy) -> Backend:
    """An agent that names none gets the executor's, but never `local`."""
    if wish.backend in GUESTS or (wish.backend == "local" and "local" in permitted(ceiling)):
        return wish.backend
    return "default" if ceiling.backend == "local" else ceiling.backend


def _may_use(backend: Backend, ceiling: SandboxPolicy) -> bool:
    return backend in permitted(ceiling) or (backend == "default" and not ceiling.backends)


def _contradiction(policy: SandboxPolicy) -> str | None:
    if policy.backend == "local" and (policy.allow_hosts or policy.credentials):
        return (
            "The sandbox `local` cannot hold commands to `allow_hosts`, or keep `credentials` from them. "
            "Choose another backend, or remove those from [sandbox]."
        )
    for name, credential in policy.credentials.items():
        if not credential.hosts.among(policy.allow_hosts + policy.setup_hosts):
            return f"The credential {name} is for {credential.host}. Add that to `allow_hosts` or `setup_hosts`."
    return None
