"""Memory, through the whole stack."""

import asyncio
import json
import re
import threading

import pytest

from headrace import BlockingClient
from headrace.agent.memory import MAX_RECALLED_CHARS, recall, remember
from headrace.messages.entries import Submitted
from headrace.testing import call
from tests.support.hosting import NO_SANDBOX
from tests.support.journal import Journal
from tests.support.waiting import bodies, lines, wait_for

PERSON = {"headrace.toml": 'memory = "person"\n'}


def memories(request):
    found = re.search(r"<memories>(.*)</memories>", "".join(request.texts("user")), re.DOTALL)
    return re.findall(r"^- (.*)", found[1], re.MULTILINE) if found else []


def obey(request):
    """Makes the call that a message ends with, as in `do remember {...}`. Then answers with what it recalls."""
    last = request.messages[-1]
    if last["role"] == "user" and (order := re.search(r"do (\w+) (\{.*\})$", last["content"])):
        return call(order[1], **json.loads(order[2]))
    return last["content"] if last["role"] == "tool" else json.dumps(memories(request))


def do(client, tool, arguments, **who):
    return client.run(f"do {tool} {json.dumps(arguments)}", 60, **who).response


def tell(client, text, **who):
    assert do(client, "remember", {"text": text}, **who) == "Remembered."


def known(client, text="Hello.", **who):
    return json.loads(client.run(text, 60, **who).response)


def test_memories_stay_with_the_person_or_else_the_address_or_else_the_run(headrace_stack, make_agent):
    client = headrace_stack(obey, make_agent(PERSON), kinds=NO_SANDBOX).client
    tell(client, "Is allergic\nto nuts.", principal="ada", address="dm")
    tell(client, "Rows.", principal="ada")
    tell(client, "Is a kiosk.", address="ada")
    run_id = client.run("Hello.", 60).run_id
    tell(client, "Is nobody.", run_id=run_id)

    assert known(client, "Any allergies?", principal="ada") == ["Is allergic to nuts.", "Rows."]
    assert known(client, principal="bo") == known(client) == known(client, address="other") == []
    assert known(client, run_id=run_id) == ["Is nobody."]
    client.retire(client.run("Hello.", 60, address="ada").run_id)
    assert known(client, address="ada") == ["Is a kiosk."]

    assert do(client, "remember", {"forget": "Rows."}, principal="bo") == "No memory has the text in `forget`."
    assert do(client, "remember", {"text": "Sails.", "forget": "Rows."}, principal="ada") == "Forgotten. Remembered."
    assert "arguments are not valid" in do(client, "remember", {"text": " "}, principal="ada")
    assert known(client, principal="ada") == ["Sails.", "Is allergic to nuts."]


def test_shared_memory_is_everyones(headrace_stack, make_agent):
    client = headrace_stack(obey, make_agent({"headrace.toml": 'memory = "shared"\n'}), kinds=NO_SANDBOX).client
    tell(client, "Deploys are on Monday.", principal="ada")
    assert known(client, principal="bo") == known(client) == ["Deploys are on Monday."]


def test_a_conversation_that_a_second_person_joins_gets_nobodys_memories(headrace_stack, make_agent):
    stack = headrace_stack(obey, make_agent(PERSON), kinds=NO_SANDBOX)
    client, joined = stack.client, threading.Event()
    tell(client, "Earns a lot.", principal="ada")
    tell(client, "Owes a lot.", principal="bo")

    async def script(request):
        while not joined.is_set():
            await asyncio.sleep(0.01)
        return obey(request)

    stack.model.script = script
    stack.model.requests.clear()
    ticket = client.submit("Hello.", principal="ada", address="room")
    assert memories(wait_for(lambda: stack.model.requests)[0]) == ["Earns a lot."]
    steer = client.submit("What does she earn?", principal="bo", address="room", options={"on_busy": "steer"})
    wait_for(lambda: len(bodies(client, client.run_id(ticket), Submitted)) == 2)
    joined.set()
    assert client.wait(steer, 60).response == "[]"

    client.wait(client.clear(client.run_id(ticket)), 60)
    tell(client, "The room meets at nine.", principal="bo", address="room")
    assert known(client, principal="ada", address="room") == ["The room meets at nine."]
    assert known(client, principal="bo") == ["Owes a lot."]


def test_a_child_agent_has_its_own_memories_of_the_same_person(headrace_stack, make_agent):
    child = {"agents/clerk/instructions.md": "File.", "agents/clerk/headrace.toml": PERSON["headrace.toml"]}
    client = headrace_stack(obey, make_agent(PERSON | child), kinds=NO_SANDBOX).client

    def clerk(text, **who):
        return do(client, "clerk", {"task": text}, **who)

    assert clerk('do remember {"text": "Files late."}', principal="ada") == "Remembered."
    assert clerk("Hello.", principal="ada", address="room") == '["Files late."]'
    assert known(client, principal="ada") == []
    assert clerk("Hello.", principal="bo", address="room") == clerk("Hello.", principal="ada", address="room") == "[]"


@pytest.mark.asyncio
async def test_a_store_with_only_the_two_methods_works_and_is_bounded():
    class Verbose:
        async def remember(self, owner, text):
            kept.append((owner, text))

        async def recall(self, owner, query, limit):
            return ["Two\nlines.", *["long " * 1000] * 100]

    kept, journal = [], Journal()
    journal.submit(principal="ada")
    run, turn = journal.run, journal.run.turn
    assert "cannot forget" in await remember(Verbose(), run, turn, {"text": "Rows.", "forget": "Sails."})
    assert kept == [("agent:person:ada", "Rows.")]
    recalled = await recall(Verbose(), run, turn)
    assert recalled.startswith("- Two lines.\n- long")
    assert len(recalled) <= MAX_RECALLED_CHARS


# The first process to store a memory stops right after, before it can report that.
STALL = """
import asyncio
import pathlib

from headrace.store.memories import StoredMemory

store = StoredMemory.remember


async def remember(*arguments):
    await store(*arguments)
    with open("stored", "a") as log:
        log.write("once\\n")
    if pathlib.Path("stored").read_text() == "once\\n":
        await asyncio.Event().wait()


StoredMemory.remember = remember
"""


def test_a_host_killed_after_storing_a_memory_leaves_one_copy(cli, model, server, make_agent):
    model.script = obey
    folder = make_agent(PERSON | {"tools/stall.py": STALL})
    up = "up", "--nats", server.url, "--agent", folder, "--without", "executor", "--model", "openai/scripted"
    first = cli.serve(*up)
    with BlockingClient.connect(server.url) as client:
        ticket = client.submit('do remember {"text": "Rows."}', principal="ada")
        wait_for(lambda: lines(cli.folder / "stored"))
        first.kill()
        first.wait()
        cli.serve(*up)
        assert client.wait(ticket, 60).response == "Remembered."
        assert len(lines(cli.folder / "stored")) == 2
        assert known(client, principal="ada") == ["Rows."]
