"""The sweep against writers of the very objects that it takes for unused."""

import asyncio
import math
import random
import time
from contextlib import AsyncExitStack

import msgspec
import pytest

from headrace import Client, PrunedError, ids, subjects
from headrace.client.forks import fork_task
from headrace.errors import DamagedError
from headrace.messages.wire import File
from headrace.pruning.objects import Sweep, Young
from headrace.store import manifests
from headrace.store.forks import open_fork
from headrace.store.references import named_in
from headrace.testing import call
from tests.support.pruning import hosted, prune_all, stored_objects
from tests.support.waiting import eventually, lines

pytestmark = pytest.mark.asyncio

SPACE = subjects.BODIES


async def now(deployment):
    """A moment after all that is stored, and before all that will be."""
    bus, subject = deployment.bus, deployment.names.index("tick")
    times = set()
    while len(times) < 3:
        await bus.publish(subject, b"")
        times.add((await bus.last(deployment.names.index_stream, subject)).at)
    return sorted(times)[1]


def sweep(deployment, young_from):
    return Sweep(deployment, Young([(young_from, math.inf)]), lambda *_: False).run(dry_run=False)


class Shuffle:
    """Lets one request at a time reach the server, in an order that the seed picks."""

    def __init__(self, chance):
        self.chance, self.waiting, self.busy = chance, [], False

    def hold(self, bus):
        exchange = bus._exchange

        async def in_turn(subject, *rest):
            if not (subject.startswith("$O.") or any(verb in subject for verb in (".PURGE.OBJ", ".GET.OBJ"))):
                return await exchange(subject, *rest)
            self.waiting.append(turn := asyncio.Event())
            self._next()
            await turn.wait()
            try:
                return await exchange(subject, *rest)
            finally:
                self.busy = False
                asyncio.get_running_loop().call_soon(self._next)

        bus._exchange = in_turn

    def _next(self):
        if self.waiting and not self.busy:
            self.busy = True
            self.waiting.pop(self.chance.randrange(len(self.waiting))).set()


async def test_an_object_that_is_put_while_it_is_swept_is_whole(url):
    async with AsyncExitStack() as stack:
        plain, *racing = [(await stack.enter_async_context(Client.connect(url))).deployment for _ in range(5)]
        shuffle, outcomes = Shuffle(None), set()
        for deployment in racing:
            shuffle.hold(deployment.bus)
        for seed in range(12):
            chance = shuffle.chance = random.Random(seed)
            contents = [chance.randbytes(chance.choice([0, 10, 10, 140_000])) for _ in range(12)]
            for content in contents:
                await plain.blobs.put(SPACE, content)
            first = {
                content: (await plain.blobs._find(plain.names.stream(SPACE), ids.digest(content)))[0]
                for content in contents
            }
            horizon, used, removing = await now(plain), chance.sample(contents, 9), asyncio.Event()

            class Watched(Sweep):
                async def _remove(self, listed, removing=removing):
                    removing.set()
                    return await super()._remove(listed)

            async def write(deployment, content, removing=removing):
                await removing.wait()
                await deployment.blobs.put(SPACE, content)

            await asyncio.gather(
                *(
                    Watched(each, Young([(horizon, math.inf)]), lambda *_: False).run(dry_run=False)
                    for each in racing[:2]
                ),
                *(write(chance.choice(racing[2:]), content) for content in used + used[:3]),
            )
            for content in used:
                assert await plain.blobs.get(SPACE, ids.digest(content)) == content, seed
                found, _ = await plain.blobs._find(plain.names.stream(SPACE), ids.digest(content))
                outcomes.add(found == first[content])
            assert (await stored_objects(plain))[0] == set(map(ids.digest, used)), seed
        assert outcomes == {True, False}, "each side must have won some races"
        await sweep(plain, await now(plain))
        assert await stored_objects(plain) == (set(), 0)


async def test_a_name_in_any_field_of_any_stream_keeps_its_object_and_what_that_names(url):
    async with Client.connect(url) as client:
        deployment, blobs, names = client.deployment, client.deployment.blobs, client.deployment.names
        listing = manifests.Manifest({b"%d" % number: b"x" for number in range(3000)})
        manifest = await manifests.put(blobs, "FILES_gpu", listing)
        outer = await blobs.put(subjects.OUTPUTS, msgspec.msgpack.encode([manifest, ord("a")]))
        queued, unused = await blobs.put(SPACE, b"queued"), await blobs.put(SPACE, b"unused")
        await deployment.bus.create_stream({"name": names.stream("NOVEL"), "subjects": [f"{names.root}.novel"]})
        await deployment.bus.publish(f"{names.root}.novel", msgspec.json.encode({"unheard_of": f"\x1b{outer}"}))
        await deployment.bus.publish(names.tasks, msgspec.json.encode({"task_id": "t", "text_blob": queued}))
        store = await client.connection.jetstream().object_store(names.stream(SPACE))
        await store.put("somebody's own", b"bytes")
        async with Client.connect(url, root=f"{names.root}_files") as neighbour:
            theirs = await neighbour.deployment.blobs.put(SPACE, b"theirs")
            assert (await client.prune(0)).young_objects == 1
            assert (await sweep(deployment, await now(deployment))).objects == 1
            assert await neighbour.deployment.blobs.get(SPACE, theirs)
        assert await manifests.get(blobs, "FILES_gpu", manifest) == listing
        assert (await blobs.get(SPACE, queued), (await store.get("somebody's own")).data) == (b"queued", b"bytes")
        with pytest.raises(DamagedError):
            await blobs.get(SPACE, unused)


async def test_a_long_run_of_digits_gives_few_names():
    assert len(list(named_in(b"a" * 1_000_000))) < 20


@pytest.mark.parametrize("stalls_before", [".C.", ".M."])
async def test_an_upload_that_stalls_until_it_is_swept_begins_again(url, monkeypatch, stalls_before):
    async with Client.connect(url) as writer, Client.connect(url) as pruner:
        bus, content, writes = writer.deployment.bus, bytes(300_000), []
        append, clock = bus.append, time.time

        async def stalling(subject, data, after):
            writes.append(subject)
            if len(writes) == (2 if stalls_before == ".C." else 4):
                assert stalls_before in subject
                assert (await sweep(pruner.deployment, await now(pruner.deployment))).unfinished == 1
                monkeypatch.setattr(time, "time", lambda: clock() + 3600)
            return await append(subject, data, after)

        bus.append = stalling
        name = await writer.deployment.blobs.put(SPACE, content)
        assert len(writes) > 4
        assert await pruner.deployment.blobs.get(SPACE, name) == content


async def test_what_was_stored_during_a_call_that_has_no_outcome_stays(url, model, agent, tmp_path):
    notes, go = tmp_path / "notes", tmp_path / "go"
    model.script = [call("note", path=str(notes), until=str(go)), "Done."]
    async with hosted(url, model, agent) as client:
        await client.deployment.blobs.put(SPACE, b"earlier")
        await now(client.deployment)
        ticket = await client.submit("Go.")

        async def begun():
            return lines(notes)

        await eventually(begun)
        name = await client.deployment.blobs.put(SPACE, b"on its way into an outcome")
        assert ((await prune_all(client)).runs, await stored_objects(client.deployment)) == ([], ({name}, 1))
        go.touch()
        await client.wait(ticket, 30)
        assert (await prune_all(client)).objects == 1


@pytest.mark.parametrize("prune_before", ["renew", "mark"])
async def test_a_fork_of_a_run_that_is_being_pruned_is_whole_or_refused(url, model, agent, monkeypatch, prune_before):
    model.script = lambda _: "Done."
    async with hosted(url, model, agent) as client, Client.connect(url) as pruner:
        deployment, attached = client.deployment, File("a.txt", "text/plain", b"attached " * 4000)
        origin = await client.run("Go.", 30, files=[attached])
        await prune_all(client, dry_run=True)
        horizon = await now(deployment)
        part = deployment.blobs if prune_before == "renew" else deployment.index
        go_on = getattr(part, prune_before)

        async def late(*arguments):
            await pruner.prune(0)
            await sweep(pruner.deployment, horizon)
            return await go_on(*arguments)

        monkeypatch.setattr(part, prune_before, late)
        forking = open_fork(deployment, fork_task(origin.run_id, None, "fork"))
        if prune_before == "renew":
            with pytest.raises(PrunedError):
                await forking
            assert await deployment.index.marker("fork") is None
        else:
            await forking
            assert await deployment.journal.pruned(origin.run_id)
            assert await deployment.blobs.get(SPACE, ids.digest(attached.data))
