"""Capturing all that a binding is made of."""

import asyncio
from collections import OrderedDict
from dataclasses import dataclass

from headrace import ids
from headrace.actors.executor.checks.detection import node_programs
from headrace.actors.executor.checks.inputs import Files, Inputs, Sight
from headrace.actors.executor.checks.spelling import programs
from headrace.actors.executor.checks.toolchain import Toolchain, Toolchains
from headrace.actors.executor.hooks import Perform
from headrace.locks import KeyedLock
from headrace.messages.base import encode
from headrace.messages.verification import Binding, Checking
from headrace.sandbox_agents.output import masked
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
    node_programs: tuple[str, ...]

    def binding(self, command: str, spelled: str) -> Binding:
        spec, checking, names = self.spec, self.checking, programs(command)
        return Binding(
            *self.sight.files.identities,
            git=self.sight.git.identity,
            roots=_hash(spec.workspace),
            command=_hash(spelled, checking.lanes, checking.policy),
            environment=_hash(self.toolchain.environment, spec.confined, spec.deny_network, _given(spec)),
            toolchain=self.toolchain.identity((*names, *self.node_programs) if "node" in names else names),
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
        more = await asyncio.to_thread(node_programs, spec.workspace) if "node" in names else ()
        toolchain, sight = await asyncio.gather(
            self._toolchains.look([*names, *more], perform), self._look(spec.workspace, checking.policy.ignore, perform)
        )
        return Capture(sight, toolchain, spec, checking, more)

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


def _given(spec: Spec) -> tuple[object, ...]:
    """The image and the injected variables. A secret's value goes into no hash that is stored."""
    variables = {name: masked(value, spec.secrets) for name, value in spec.variables.items()}
    return spec.guest and spec.guest.image, variables, bool(spec.proxy)


def _overfull(sizes: list[int]) -> bool:
    return len(sizes) > _MAX_CACHED or (len(sizes) > 1 and sum(sizes) > MAX_CACHED_ENTRIES)


def _hash(*parts: object) -> str:
    return ids.digest(encode(parts))[:32]
