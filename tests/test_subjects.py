"""`subjects.md` against the code, and against a deployment in use."""

import asyncio
import json
import re
from pathlib import Path
from typing import get_args

import msgspec
import pytest

from headrace import subjects
from headrace.actors import KINDS
from headrace.messages import entries, index, live, presence, revision, sql, wire
from headrace.messages.base import encode
from headrace.store.provisioning import provision
from headrace.testing import Reply, call
from tests.support.hosting import hosted
from tests.support.waiting import eventually

PAGE = (Path(__file__).parents[1] / "subjects.md").read_text()
TOKENS = {
    **dict.fromkeys(["SHARD", "NUMBER"], r"\d+"),
    **dict.fromkeys(["POOL", "KIND", "TARGET", "AGENT"], r"[\w-]+"),
    "DATE": r"\d{4}-\d\d-\d\d",
    "RUN": "[0-9a-f]{20}",
    "KEY": "[0-9a-f]{32}",
    "ID": "[0-9a-f]{16}",
    "ROLE": f"(?:{'|'.join(subjects.ROLES)})",
}


def rows(heading):
    """The rows under a heading that start with a name in backticks, each as the names in its cells."""
    section = re.split(r"\n#+ ", PAGE.partition(f"# {heading}\n")[2])[0]
    found = [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("| `")]
    return {re.findall("`(.*?)`", row[0])[0]: [re.findall("`(.*?)`", cell) for cell in row[1:]] for row in found}


def row_for(name, table):
    def pattern(key):
        return re.sub(rf"(?<![A-Z])({'|'.join(TOKENS)})(?![A-Z])", lambda token: TOKENS[token[0]], re.escape(key))

    (key,) = [key for key in table if re.fullmatch(pattern(key), name)] or pytest.fail(f"{name} is not on the page")
    return key


def fields(struct):
    return [field.name for field in msgspec.structs.fields(struct)]


def tags(*structs):
    return {struct.__struct_config__.tag for struct in structs}


SUBJECTS = rows("For any NATS client") | rows("Between actors")


def test_the_page_lists_every_message_and_field():
    assert list(rows("`Task`")) == fields(wire.Task)
    assert list(rows("`Result`")) == fields(wire.Result)
    assert list(rows("`Answer`")) == fields(wire.Answer)
    bodies = tags(*get_args(entries.Body))
    assert set(rows("Entries")) == set(fields(entries.Envelope)) | bodies
    documents = (wire.Task, wire.Result, wire.Answer, index.Catalog, index.Marker, index.Address, revision.Revision)
    said = (presence.Presence, presence.Drain, presence.Offer, presence.Verdict)
    documents += (sql.Query,)
    listed = {name for cells in SUBJECTS.values() for name in cells[0]}
    assert listed == bodies | tags(live.Delta, live.Stop, *said) | {document.__name__ for document in documents}


async def pruned(client):
    return (await client.prune(0)).runs


@pytest.mark.asyncio
async def test_the_page_lists_just_what_a_deployment_uses(server, model, make_agent, tmp_path):
    tool = "import headrace\n@headrace.tool\ndef large() -> str:\n    return 'x' * 300_000\n"
    settings = f"""
        model = "limited"
        memory = "person"
        code_execution = "sandbox"
        limits.daily_cost_usd = 1
        approval = {{ require = ["request_approval"], expire_secs = 0.01 }}
        [models.limited]
        model = "openai/scripted"
        url = "{model.url}"
        input_price = 1
        output_price = 1
        max_concurrent = 1
        requests_per_minute = 60000
    """
    agent = make_agent(
        {"headrace.toml": settings, "tools/t.py": tool, "context/a": "", "agents/kid/instructions.md": ""}
    )
    steps = [
        Reply("First.") + call("large") + call("remember", text="A fact.") + call("kid", task="Child."),
        call("request_approval", action="Never answered.") + call("run_python", code="tools.list_files()"),
        call("bash", command="touch began; sleep 60"),
    ]
    model.script = lambda request: "Done." if "Child." in request.texts("user")[0] else steps[request.step]
    async with hosted(server.url, model, kinds=()) as watcher:
        traffic = await watcher.connection.subscribe("headrace.>")
        readers = await watcher.connection.subscribe("$JS.API.CONSUMER.CREATE.*.*.>")
        refusals = await watcher.connection.subscribe("headrace.refused.*")
        await watcher.connection.flush()
        async with hosted(server.url, None, agent, KINDS, data=tmp_path / "data") as client:
            run = await client.run_id(ticket := await client.submit("Go.", agent="helper", address="here"))
            await eventually(lambda: asyncio.to_thread(lambda: list(tmp_path.glob("data/workspaces/*/began"))))
            (executor,) = [actor for actor in await client.actors(1) if actor.kind == "executor"]
            names = client.deployment.names
            await client.connection.publish(names.drain("executor", "default"), encode(presence.Drain("0" * 16)))
            offer = presence.Offer("0" * 16, run, "", "", msgspec.Raw(b"{}"))
            await client.connection.publish(names.peer("default", executor.id), encode(offer))
            await client.cancel(run)
            await client.wait(ticket)
            await client.retire(run)
            await client.sql("FROM runs")
            await client.connection.jetstream().publish("headrace.answers", b"{}")
            await refusals.next_msg(30)
            await client.deployment.journal.push(run, subjects.fault_lane("host", "default"), entries.Faulted(0, ""))
            await provision(client.deployment.bus, "headrace")
            await eventually(lambda: pruned(client))
        await watcher.connection.flush()

        used = set()
        for _ in range(traffic.pending_msgs):
            message = await traffic.next_msg()
            used.add(key := row_for(message.subject, SUBJECTS))
            document = json.loads(message.data) if message.data.startswith(b"{") else {}
            if kind := document.get("body", document).get("type"):
                assert kind in SUBJECTS[key][0]
            if re.match(r"headrace\.(run|index|memory|meter\.cost)\.", key):
                assert document["v"] == 1
        assert used == set(SUBJECTS)

        consumers = {(await readers.next_msg()).subject.split(".")[5] for _ in range(readers.pending_msgs)}
        assert {row_for(name, rows("Consumers")) for name in consumers} == set(rows("Consumers"))
        streams = [info.config.name for info in await watcher.connection.jetstream().streams_info()]
        stores = rows("Streams") | rows("Buckets")
        assert {row_for(name.removeprefix("OBJ_"), stores) for name in streams} == set(stores)
