"""Carrying out a check between two captures, and the errands that open and close a turn's evidence."""

import asyncio
import os
import time
from collections import OrderedDict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from headrace.actors.executor.checks import bytecode, readings, spelling
from headrace.actors.executor.checks.bindings import Bindings, Capture
from headrace.actors.executor.checks.detection import lanes_of
from headrace.actors.executor.checks.scripts import UnboundError, output_of
from headrace.actors.executor.checks.signatures import signature
from headrace.actors.executor.checks.traces import traces
from headrace.actors.executor.hooks import Perform
from headrace.agent.builtin import Bash
from headrace.errors import DamagedError
from headrace.messages.base import encode
from headrace.messages.entries import CallTool
from headrace.messages.sandbox import SandboxPolicy
from headrace.messages.verification import MAX_PATHS, OPEN, Awaited, Checking, Delivery, Execution, Opening
from headrace.sandbox_agents import wire
from headrace.sandbox_agents.output import with_notes
from headrace.sandbox_agents.tree import kinds
from headrace.store import manifests
from headrace.store.blobs import Blobs

_MAX_BACKGROUND = 1024
_EACH = 'while IFS= read -r -d "" path; do {} "./$path"; done; true'
_EXCLUDES = ".git/info/exclude"
_REPEATED = (
    "This check was not run (repeated_deterministic_failure): it has failed twice in the same way, and its files, "
    "command, environment and toolchain are still the same. Change something first."
)
_NO_TESTS = "This is no evidence, since no test passed: there are none, or all were skipped."
_IN_BACKGROUND = "This check runs in the background. The turn's end waits for it, and an edit meanwhile makes it stale."

Answer = wire.Done | wire.Refused | None


@dataclass(frozen=True, slots=True)
class Place:
    """A run's sandbox."""

    run: str
    spec: wire.Spec
    perform: Perform
    quietly: Perform
    """For what is not shown, and may outlive the call."""


class Checker:
    def __init__(self, blobs: Blobs, space: str) -> None:
        self._blobs, self._space = blobs, space
        self._bindings = Bindings()
        self._background: OrderedDict[tuple[str, str], asyncio.Task[tuple[Answer, Execution]]] = OrderedDict()

    async def aclose(self) -> None:
        for task in self._background.values():
            task.cancel()
        await asyncio.gather(*self._background.values(), return_exceptions=True)

    async def perform(
        self, order: CallTool, arguments: object, place: Place, policy: SandboxPolicy
    ) -> tuple[Answer, Execution | None]:
        """An order that has `checking`: an errand, or a command that may be a check."""
        assert order.checking
        if isinstance(arguments, Bash):
            return await self._bash(order.call, order.checking, arguments, place, policy)
        if order.tool == OPEN:
            return wire.Done(encode(await self._open(order.checking, place)).decode()), None
        delivery = await self._deliver(order.checking, msgspec.convert(order.arguments, Awaited), place)
        return wire.Done(encode(delivery).decode()), None

    async def _bash(
        self, call: str, checking: Checking, arguments: Bash, place: Place, policy: SandboxPolicy
    ) -> tuple[Answer, Execution | None]:
        text, commands = arguments.command, checking.lanes.commands
        plain_secs, check_secs = (
            min(arguments.timeout_secs or default.timeout_secs, policy.max_timeout_secs)
            for default in (policy, checking.policy)
        )
        found = spelling.recognise(text, commands, place.spec.workspace)
        if found is None:
            answer = await place.perform(wire.Command(text), plain_secs)
            if isinstance(answer, wire.Done) and (near := spelling.resembled(text, commands)):
                answer = _noted(answer, f"This does not count as a check. What does is `{near}`, by itself.")
            return answer, None

        execution = Execution(call=call, command=found.command, spelled=found.spelled, end="running")
        before = None
        try:
            before = await self._prepare(checking, place)
            execution = replace(execution, before=before.binding(found.command, found.spelled))
        except UnboundError as error:
            execution = replace(execution, detail=str(error))
        execution = replace(execution, started_at=time.time())
        if execution.before and execution.before.id in checking.repeated:
            return wire.Done(_REPEATED, True), replace(execution, end="repeated")
        running = self._execute(execution, before, found, check_secs, place)
        if not found.background:
            return await running
        self._background[place.run, call] = asyncio.create_task(running)
        if len(self._background) > _MAX_BACKGROUND:
            self._background.popitem(last=False)[1].cancel()
        return _noted(wire.Done(exit_code=0), _IN_BACKGROUND), execution

    async def _prepare(self, checking: Checking, place: Place) -> Capture:
        """Cargo, make and Python go by mtimes, and would test what they built from the content before."""
        capture = await self._bindings.capture(place.spec, checking, place.quietly)
        sight = capture.sight
        compiled = await asyncio.to_thread(bytecode.outdated, place.spec.workspace, sight.stamps)
        # Bytecode that is tracked is an input, and stays.
        compiled = [path for path in compiled if path not in sight.git.tracked]
        if not (sight.backdated or compiled):
            return capture
        for command, paths in (("touch -c", sight.backdated), ("rm -f", compiled)):
            if listed := b"".join(path + b"\0" for path in paths):
                await output_of(place.quietly, "The files' times", _EACH.format(command), stdin=listed, sealed=True)
        return await self._bindings.capture(place.spec, checking, place.quietly)

    async def _execute(
        self,
        execution: Execution,
        before: Capture | None,
        found: spelling.Recognised,
        timeout_secs: float,
        place: Place,
    ) -> tuple[Answer, Execution]:
        answer = await (place.quietly if found.background else place.perform)(wire.Command(found.line), timeout_secs)
        execution = replace(execution, ended_at=time.time())
        if not isinstance(answer, wire.Done):
            return answer, replace(execution, end="lost")
        code = answer.exit_code
        execution = replace(execution, exit_code=code, signature=signature(code, answer.text) if code else None)
        try:
            if before is None:
                raise UnboundError(execution.detail)
            after = await self._bindings.capture(place.spec, before.checking, place.quietly)
        except UnboundError as error:
            return _noted(answer, f"This is no evidence. {error}"), replace(execution, end="unbound", detail=str(error))
        known = set(map(os.fsencode, (*before.checking.outputs, *found.targets)))
        disturbed, outputs = await asyncio.to_thread(
            traces, before.sight, after.sight, known, alone=not found.background
        )
        execution = replace(execution, detail=readings.lacking(code, answer.text))
        if code == 0 and found.command in before.checking.lanes.test and readings.tested_nothing(found, answer.text):
            answer, execution = _noted(answer, _NO_TESTS), replace(execution, no_tests=True)
        if disturbed:
            names = ", ".join(_shown(disturbed[:5]))
            answer = _noted(answer, f"This is no evidence, since inputs were written while it ran: {names}.")
        late = execution.ended_at - execution.started_at >= timeout_secs
        return answer, replace(
            execution,
            end="exited" if code is not None else "timed_out" if late else "lost",
            after=after.binding(execution.command, execution.spelled),
            disturbed=_shown(disturbed),
            outputs=_shown(outputs),
        )

    async def _open(self, checking: Checking, place: Place) -> Opening:
        lanes = await asyncio.to_thread(lanes_of, place.spec.workspace, checking.policy)
        if not lanes.commands:
            return Opening()
        try:
            capture = await self._bindings.capture(place.spec, replace(checking, lanes=lanes), place.quietly)
        except UnboundError as error:
            return Opening(lanes, error=str(error))
        guarded = {name: program.digest for name, program in capture.toolchain.programs.items()}
        first = manifests.Manifest(capture.sight.files.whole(), ignore=checking.policy.ignore)
        manifest = await manifests.put(self._blobs, self._space, first)
        return Opening(lanes, manifest, guarded | {_EXCLUDES: capture.sight.git.excludes})

    async def _deliver(self, checking: Checking, awaited: Awaited, place: Place) -> Delivery:
        ended = tuple([await self._ended(place.run, execution) for execution in awaited.running])
        opening = awaited.opening
        try:
            if opening.error:
                raise UnboundError(opening.error)
            capture = await self._bindings.capture(place.spec, checking, place.quietly)
            first = (await manifests.get(self._blobs, self._space, opening.manifest)).files if opening.manifest else {}
        except (UnboundError, DamagedError) as error:
            return Delivery(ended, edited=True, error=str(error))
        delivery, delivered = await asyncio.to_thread(self._compared, capture, first, awaited, ended)
        return replace(delivery, manifest=await manifests.put(self._blobs, self._space, delivered))

    def _compared(
        self, capture: Capture, first: manifests.Listing, awaited: Awaited, ended: tuple[Execution, ...]
    ) -> tuple[Delivery, manifests.Manifest]:
        files, checking = capture.sight.files, capture.checking
        outputs = set(map(os.fsencode, (*checking.outputs, *(path for each in ended for path in each.outputs))))
        kept = {path: essence for path, essence in files.whole().items() if path not in outputs}
        edited = [path for path in manifests.differing(first, kept) if path not in outputs]
        named = {os.fsencode(word.removeprefix("./")) for each in checking.lanes.commands for word in each.split()}
        tests = _shown(path for path in edited if path in named or kinds.decides_checks(path))
        bindings, paths = {}, {}
        for bound in awaited.bound:
            bindings[bound.spelled] = capture.binding(bound.command, bound.spelled)
            if earlier := self._bindings.files_of(bound.binding):
                paths[bound.spelled] = _shown(earlier.differing(files))
        tests = tuple(dict.fromkeys((*_swapped(awaited.opening, capture), *tests)))[:MAX_PATHS]
        delivery = Delivery(ended, bindings, paths, bool(edited), tests, manifests.identity(kept))
        return delivery, manifests.Manifest(kept, sorted(outputs), checking.policy.ignore)

    async def _ended(self, run: str, execution: Execution) -> Execution:
        if task := self._background.get((run, execution.call)):
            await asyncio.wait([task])
            with suppress(asyncio.CancelledError):
                return task.result()[1]
        return replace(execution, end="lost")


def _swapped(opening: Opening, capture: Capture) -> Iterable[str]:
    """With no manifest the workspace was empty, and so any program in it is new."""
    inside = f"{capture.spec.workspace}/"
    for name, program in capture.toolchain.programs.items():
        path = program.path.removeprefix(inside).removeprefix("./")
        if program.digest != opening.guarded.get(name) if opening.manifest else not path.startswith("/"):
            yield path
    if capture.sight.git.excludes != opening.guarded.get(_EXCLUDES, ""):
        yield _EXCLUDES


def _noted(answer: wire.Done, note: str) -> wire.Done:
    return replace(answer, text=with_notes(answer.text, [note]))


def _shown(paths: Iterable[bytes]) -> tuple[str, ...]:
    return tuple(path.decode(errors="replace") for path in paths)[:MAX_PATHS]
