"""Both ways to back up that docs/deployment.md gives, each restored into an empty server."""

import asyncio
import json
import shutil

import nats
import pytest

from headrace.actors import KINDS
from headrace.testing import call
from tests.support.hosting import hosted
from tests.support.waiting import lines

pytestmark = pytest.mark.asyncio

LARGE = "x" * 300_000
"""It goes to the object store."""


def store_of(server):
    return json.loads(server.config.read_text())["jetstream"]["store_dir"]


async def by_copying_the_folder(old, new):
    old.kill()
    new.kill()
    shutil.rmtree(store_of(new))
    shutil.copytree(store_of(old), store_of(new))
    new.start()


async def by_snapshots(old, new):
    """The requests that `nats account backup` and `nats account restore` are made of."""

    async def ask(connection, subject, data):
        reply = json.loads((await connection.request(subject, data, timeout=30)).data)
        assert "error" not in reply, reply
        return reply

    async with await nats.connect(old.url) as source, await nats.connect(new.url) as target:
        for stream in (await ask(source, "$JS.API.STREAM.NAMES", b""))["streams"]:
            chunks = await source.subscribe(source.new_inbox())
            request = json.dumps({"deliver_subject": chunks.subject}).encode()
            snapshot = await ask(source, f"$JS.API.STREAM.SNAPSHOT.{stream}", request)
            request = json.dumps({name: snapshot[name] for name in ("config", "state")}).encode()
            inlet = (await ask(target, f"$JS.API.STREAM.RESTORE.{stream}", request))["deliver_subject"]
            while (chunk := await chunks.next_msg(30)).data:
                await target.request(inlet, chunk.data, timeout=30)
                if chunk.reply:
                    await chunk.respond(b"")
            await ask(target, inlet, b"")
    await asyncio.to_thread(old.kill)


@pytest.mark.parametrize("restore", [by_copying_the_folder, by_snapshots])
async def test_a_restored_deployment_goes_on_and_repeats_nothing(restore, make_server, model, agent, tmp_path):
    notes = tmp_path / "notes"

    def script(request):
        task = request.texts("user")[0].split()[0]
        steps = [call("note", path=str(notes), text=task)]
        if task == "waits":
            steps += [call("bash", command="echo kept > f"), call("ask_human", question="Go on?")]
            steps += [call("bash", command="cat f")]
        return [*steps, f"Did {task}."][request.step]

    model.script = script
    old, new = make_server(), make_server()
    async with hosted(old.url, model, agent, KINDS, data=tmp_path / "lost") as client:
        ended = await client.run("ends", 30, task_id="ends")
        waiting = await client.run(f"waits {LARGE}", 30)
        assert waiting.state == "waiting"
    async with hosted(old.url, model, agent, ()) as client:
        queued = await client.submit("queued")

    await restore(old, new)
    shutil.rmtree(tmp_path / "lost")

    async with hosted(new.url, model, agent, KINDS, data=tmp_path / "empty") as client:
        assert (await client.wait(queued, 30)).response == "Did queued."
        assert await client.run("ends", 30, task_id="ends") == ended
        await client.answer(waiting.run_id, "Yes.")
        assert (await client.wait(waiting.task_id, 30)).response == "Did waits."
    assert LARGE in model.requests[-1].texts("user")[0]
    assert model.requests[-1].texts("tool")[-1].startswith("kept\n")
    assert lines(notes) == ["ends", "waits", "queued"]
