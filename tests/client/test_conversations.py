import json
import logging
import re
from dataclasses import dataclass
from typing import Literal

import pydantic
import pytest

from headrace import HeadraceError
from headrace.client.tasks import MAX_FILE_BYTES, new_task
from headrace.errors import UsageError
from headrace.messages.entries import Replied, Submitted
from headrace.messages.live import Delta
from headrace.messages.wire import File
from headrace.testing import Raw, Reply, call
from tests.support.hosting import NO_SANDBOX, hosted
from tests.support.waiting import bodies, wait_for


@dataclass
class Line:
    item: str
    cents: int


class Even(pydantic.BaseModel):
    number: int

    @pydantic.field_validator("number")
    @classmethod
    def is_even(cls, number):
        assert number % 2 == 0
        return number


@pytest.mark.asyncio
async def test_a_waiting_result_is_not_returned_once_it_is_answered(server, model):
    model.script = [call("ask_human", question="One?") + call("ask_human", question="Two?"), "Thanks."]
    async with hosted(server.url, model) as client:
        first = await client.run("Ask.")
        assert await client.wait(first.task_id) == first
        assert (await client.show(first.run_id)).requests == first.requests
        with pytest.raises(UsageError, match=rf"(?s)no open approval.*{first.requests[0].request_id}.*One\?"):
            await client.approve(first.run_id)

    # With no supervisor up, the stored result stays the old one.
    async with hosted(server.url, model, kinds=[]) as client:
        assert (await client.runs())[0].state == "waiting"
        assert await client.answer(first.run_id, "1", first.requests[0].request_id) == first.task_id
        assert await client.result(first.task_id) is None

    async with hosted(server.url, model) as client:
        second = await client.wait(first.task_id)
        assert [request.prompt for request in second.requests] == ["Two?"]
        assert (await client.wait(await client.answer(first.run_id, "2"))).response == "Thanks."
        assert await client.retire(first.run_id) and not await client.retire(first.run_id)
        assert (await client.runs())[0].state == (await client.show(first.run_id)).state == "retired"


def test_a_run_is_retried_compacted_and_cleared(headrace_stack):
    stack = headrace_stack([Raw("No.", 400, {})], kinds=NO_SANDBOX)
    client, model = stack.client, stack.model
    run = client.run("Long. " * 100).run_id
    model.script = lambda request: "Short."
    assert client.wait(client.retry(run)).response == "Short."
    assert client.wait(client.compact(run)).reason == "compacted"
    assert client.wait(client.clear(run)).reason == "cleared"
    client.run("Anew.", run_id=run)
    assert model.requests[-1].texts("user") == ["Anew."]
    assert client.move(run) is None


def test_output_comes_back_in_the_callers_type(headrace_stack):
    stack = headrace_stack(lambda request: request.texts("user")[0].splitlines()[-1], kinds=NO_SANDBOX)
    client = stack.client
    assert client.run('{"item": "tea", "cents": 3}', output=Line).output == Line("tea", 3)
    assert '"required":["item","cents"]' in stack.model.requests[0].texts("user")[0]
    ticket = client.submit('[{"item": "tea", "cents": 3}]', output=list[Line])
    assert client.wait(ticket).output == client.result(ticket.task_id, output=list[Line]).output == [Line("tea", 3)]
    assert client.run("yes", output=Literal["yes", "no"]).output == "yes"
    assert client.run('{"number": 2}', output=Even).output == Even(number=2)
    with pytest.raises(HeadraceError, match="output of task odd"):
        client.run('{"number": 1}', output=Even, task_id="odd")
    assert client.wait("odd").output == {"number": 1}


def test_files_and_options_reach_the_model_and_a_large_file_stays_out_of_the_journal(headrace_stack, tmp_path):
    stack = headrace_stack(["Read."], kinds=NO_SANDBOX)
    (large := tmp_path / "LARGE.TXT").write_text("word " * 10_000 + "last")
    result = stack.client.run("Read.", files=[large, File("b.txt", data=b"tiny")], options={"temperature": 0.5})
    (request,) = stack.model.requests
    assert request.body["temperature"] == 0.5
    assert re.search("word last.*tiny", json.dumps(request.messages))
    stored = bodies(stack.client, result.run_id, Submitted)[0].files[0]
    assert (stored.name, stored.media_type, stored.data) == ("LARGE.TXT", "text/plain", None)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"files": ["missing.png"]}, "Cannot attach missing.png"),
        ({"files": "one.png"}, "is a list"),
        ({"files": [File("big", data=bytes(MAX_FILE_BYTES + 1))]}, "limit for a file"),
        ({"files": [File("big", data=bytes(MAX_FILE_BYTES))] * 2}, "limit for a task"),
        ({"options": {"temprature": 1}}, "temprature"),
    ],
)
def test_a_bad_field_is_refused_with_its_cause(fields, cause):
    with pytest.raises(UsageError, match=cause):
        new_task("x", **fields)


def test_a_smooth_stream_joined_late_still_has_the_whole_reply(headrace_stack):
    text = "One two, three.\nFour " + "five " * 30
    stack = headrace_stack([Reply(text, word_secs=0.02)], kinds=NO_SANDBOX)
    run = stack.client.run_id(stack.client.submit("Talk."))

    def pieces(smooth):
        found = []
        for event in stack.client.activity(run, smooth=smooth):
            if isinstance(event.body, Replied):
                return found
            if isinstance(event.body, Delta):
                found.append(event.body.text)
        return None

    wait_for(lambda: stack.model.requests)
    assert pieces("word") == re.findall(r"\S+\s+", text)
    assert pieces("line") == text.splitlines(keepends=True)
    assert pieces(re.compile("[,.]"))[:2] == ["One two,", " three."]


def test_the_activity_logger_replays_nothing_and_keeps_text_for_the_debug_level(headrace_stack, caplog):
    client, logger = headrace_stack(["Hidden."], kinds=NO_SANDBOX).client, logging.getLogger("mine")
    client.run("Before.")
    for level in (logging.INFO, logging.DEBUG):
        caplog.clear()
        with caplog.at_level(level, "mine"), client.log_activity(logger):
            result = client.run("During.")
            wait_for(lambda: "state='completed'" in caplog.text)
        assert {record.run_id for record in caplog.records} == {result.run_id}
        assert ("Hidden." in caplog.text) == (level == logging.DEBUG)
