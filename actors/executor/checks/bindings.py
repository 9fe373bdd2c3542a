"""Capturing all that a binding is made of, and what happened to it while a check ran."""

import asyncio
from collections import OrderedDict
from dataclasses import dataclass

from headrace import ids
from headrace.actors.executor.checks import kinds
from headrace.actors.executor.checks.inputs import Files, Inputs, Sight
from headrace.actors.executor.checks.spelling import programs
from headrace.actors.executor.checks.toolchain import Toolchain, Toolchains
from headrace.actors.executor.hooks import Perform
from headrace.locks import KeyedLock
from headrace.messages.base import encode
from headrace.messages.verification import Binding, Checking
from headrace.sandbox_agents.output import masked
from headrace.sandbox_agents.tree.scanning import written
from headrace.sandbox_agents.wire import Spec

MAX_CACHED_ENTRIES = 500_000
"""Files and folders of the workspaces whose trees are kept, and again of the lists that name stale files."""
_MAX_CACHED = 256


@dataclass(frozen=True, slots=True)
class Capture:
    sight: Sight
    toolchain: Toolchain
    spec: Spec
    checking: Checking

    def binding(self, command: str, spelled: str) -> Binding:
        spec, checking = self.spec, self.checking
        return Binding(
            *self.sight.files.identities,
            git=self.sight.git.identity,
            roots=_hash(spec.workspace),
            command=_hash(spelled, checking.lanes, checking.policy),
            environment=_hash(self.toolchain.environment, spec.confined, spec.deny_network, _given(spec)),
            toolchain=self.toolchain.identity(programs(command)),
        )


class Bindings:
    """Everything here is in memory, where no command can reach it, and can be dropped."""

    def __init__(self) -> None:
        self._inputs: OrderedDict[str, Inputs] = OrderedDict()
        self._recent: OrderedDict[tuple[str, str], Files] = OrderedDict()
        self._looking = KeyedLock()
        self._toolchains = Toolchains()

    async def capture(self, spec: Spec, checking: Checking, perform: Perform) -> Capture:
        names = list(dict.fromkeys(name for command in checking.lanes.commands for name in programs(command)))
        toolchain, sight = await asyncio.gather(
            self._toolchains.look(names, perform), self._look(spec.workspace, checking.policy.ignore, perform)
        )
        return Capture(sight, toolchain, spec, checking)

    def files_of(self, binding: Binding) -> Files | None:
        return self._recent.get((binding.files, binding.other_files))

    async def _look(self, root: str, ignore: tuple[str, ...], perform: Perform) -> Sight:
        async with self._looking(key := _hash(root, ignore)):
            inputs = self._inputs.pop(key, None) or Inputs(root, ignore)
            sight = await inputs.look(perform)
            self._inputs[key] = inputs
        self._recent[sight.files.identities] = sight.files
        self._recent.move_to_end(sight.files.identities)
        while _overfull([each.tree.entries for each in self._inputs.values()]):
            self._inputs.popitem(last=False)
        while _overfull([len(each.main) + len(each.others) for each in self._recent.values()]):
            self._recent.popitem(last=False)
        return sight


def traces(before: Sight, after: Sight, known_outputs: set[bytes], *, alone: bool) -> tuple[list[bytes], list[bytes]]:
    """The inputs that were written between two sights, even if they were put back, and a check's own outputs.

    Unless it ran `alone`, the agent may have been writing too, and so less is put down to the check.
    """
    disturbed: list[bytes] = []
    outputs: list[bytes] = []
    was, now = before.files, after.files
    for path in sorted({*was.differing(now), *written(before.stamps, after.stamps)}):
        if not any(path in listing for listing in (was.main, was.others, now.main, now.others)):
            continue
        if kinds.is_lock(path):
            harmless = path not in was.main or was.main[path] == now.main.get(path)
            disturbed += [] if harmless else [path]
            continue
        doubtful = path in was.main if alone else path in was.main or path in now.main or path in was.others
        is_input = path in before.git.tracked or kinds.is_code(path) or (doubtful and path not in known_outputs)
        (disturbed if is_input else outputs).append(path)
    return disturbed, outputs


def _given(spec: Spec) -> tuple[object, ...]:
    """The image and the injected variables. A secret's value goes into no hash that is stored."""
    variables = {name: masked(value, spec.secrets) for name, value in spec.variables.items()}
    return spec.guest and spec.guest.image, variables, bool(spec.proxy)


def _overfull(sizes: list[int]) -> bool:
    return len(sizes) > _MAX_CACHED or (len(sizes) > 1 and sum(sizes) > MAX_CACHED_ENTRIES)


def _hash(*parts: object) -> str:
    return ids.digest(encode(parts))[:32]
