import gzip
import json
import os
import re
import socket
import stat
import subprocess
import sys
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from secrets import token_hex
from typing import get_args
from urllib.parse import quote

import httpx
import jsonschema
import pytest

from headrace.bridges.http import ROUTES
from headrace.bridges.http.problems import STATUS, Code
from tests.support.http_api import BUILD_TOKEN, LONG, PAGE, code, deployed, events
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[3]
JSON = {"Content-Type": "application/json"}
EXAMPLES = int(os.environ.get("HEADRACE_TEST_EXAMPLES", "0"))


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with deployed(tmp_path_factory.mktemp("http")) as client:
        yield client


@pytest.fixture(scope="module")
def written(api):
    return api.do("/runs", text="write a page")["run_id"]


def test_all_but_health_signing_in_and_outside_triggers_needs_the_token(api):
    assert {route.path for route in ROUTES if route.open} == {"/health", "/sessions", "/schedules/{name}/external"}
    with httpx.Client(base_url=api.base_url, trust_env=False) as stranger:
        assert stranger.get("/health").json() == {"status": "ok", "troubles": {}}
        for route in (route for route in ROUTES if not route.open):
            assert code(stranger.request(route.method, re.sub(r"{\w+}", "1", route.path))) == (401, "unauthorized")
        for wrong in (f"Bearer {api.token}x", f"Basic {api.token}", "Bearer", "Bearer é".encode()):
            assert stranger.get("/info", headers={"Authorization": wrong}).headers["WWW-Authenticate"] == "Bearer"
        assert stranger.get("/info", headers={"authorization": f"bearer {api.token}"}).json()["agents"].keys() == {
            "helper"
        }
    assert stat.S_IMODE(api.token_file.stat().st_mode) == 0o600


def test_other_origins_and_rebound_names_are_refused_even_with_the_token(api):
    own = api.base_url.netloc.decode()
    for name in ("other.test", "localhost.other.test", "127.0.0.1.other.test", "other.test@localhost"):
        assert code(api.get("/info", headers={"Host": name, "Origin": f"http://{name}"})) == (403, "foreign_host")
    for origin in ("https://other.test", "null", "http://127.0.0.1:1", "https://agents.example.test:8443"):
        assert code(api.post("/runs", json={"text": "hi"}, headers={"Origin": origin})) == (403, "foreign_origin")
    assert code(api.get("/info", headers={"Sec-Fetch-Site": "same-site"})) == (403, "foreign_origin")
    assert "Access-Control-Allow-Origin" not in api.options("/runs", headers={"Origin": "https://other.test"}).headers
    for headers in (
        {"Origin": f"http://{own}", "Sec-Fetch-Site": "same-origin"},
        {"Host": "LocalHost:1"},
        {"Host": "[::1]:1"},
        {"Host": "agents.example.test"},
        {"Origin": "https://agents.example.test"},
    ):
        assert api.get("/info", headers=headers).status_code == 200


def test_an_idempotency_key_starts_one_run_and_repeats_the_first_answer(api):
    text, key = token_hex(8), {"Idempotency-Key": "order 7"}
    with ThreadPoolExecutor() as pool:
        first, *repeats = pool.map(lambda _: api.post("/runs", json={"text": text}, headers=key), range(4))
    receipt = first.json()
    result = api.read(f"/tasks/{receipt['task_id']}", wait_secs=40)["result"]
    repeats.append(api.post("/runs", json={"text": text}, headers=key))
    assert [(each.status_code, each.json()) for each in repeats] == [(202, receipt)] * 4
    assert (result["run_id"], result["response"]) == (receipt["run_id"], f"Heard: {text}")
    assert sum(text in request.texts("user") for request in api.model.requests) == 1
    elsewhere = api.post(f"/runs/{receipt['run_id']}/messages", json={"text": "more"}, headers=key)
    assert elsewhere.json()["task_id"] != receipt["task_id"]


def test_a_key_answers_for_no_other_request(api, written):
    file = {"name": "notes.txt", "data": b64encode(b"n" * 100_000).decode()}
    message = {"text": "x" * 300_000, "metadata": {"a": 1, "b": 2}, "files": [file]}
    for path, body, same, other in (
        ("/runs", message, {"metadata": {"b": 2, "a": 1}}, {"files": [file | {"data": "bg=="}]}),
        (f"/runs/{written}/fork", {"step": 1}, {}, {"step": 2}),
        (f"/runs/{api.do('/runs', text='hi')['run_id']}/clear", {}, {}, {"principal": "another"}),
        ("/schedules/build/trigger", {"data": 1}, {}, {"data": 2}),
    ):
        send = partial(api.post, path, params={} if "fork" in path or "trigger" in path else {"wait_secs": 40})
        key = {"Idempotency-Key": "once"}
        assert [send(json=body | more, headers=key).is_success for more in ({}, same)] == [True, True]
        assert code(send(json=body | other, headers=key)) == (422, "key_reused")
    assert code(api.post("/schedules/BUILD/trigger", json={"data": 2}, headers=key)) == (422, "key_reused")

    def race(number):
        return api.post("/runs?wait_secs=40", json={"text": str(number)}, headers={"Idempotency-Key": "raced"})

    with ThreadPoolExecutor() as pool:
        assert sorted(each.status_code for each in pool.map(race, range(4))) == [200, 422, 422, 422]


def test_a_refused_task_shows_no_runtime_context(api):
    with api.stream("GET", "/events") as response:
        start = next(events(response)).id
    api.post("/runs", json={"text": "astray", "agent": "nobody", "options": {"runtime_context": "for tools only"}})
    told = api.get("/events", params={"cursor": start, "follow": False}).text
    assert "astray" in told
    assert "for tools only" not in told


def test_bad_requests_get_stable_codes(api, written):
    big = json.dumps({"task_id": "x" * (2 << 20)}).encode()
    cancel = f"/runs/{written}/cancel"
    tried = [
        (api.get("/nothing"), 404, "not_found"),
        (api.delete("/runs"), 405, "method_not_allowed"),
        (api.get(f"/runs/{'0' * 20}"), 404, "unknown_run"),
        (api.get("/runs/*.>/events"), 404, "unknown_run"),
        (api.get("/tasks/never"), 404, "unknown_task"),
        (api.get(f"/runs/{written}/calls/99"), 404, "unknown_call"),
        (api.get("/runs?stat=failed"), 400, "invalid_request"),
        (api.get("/runs?limit=1&limit=2"), 400, "invalid_request"),
        (api.get("/runs?limit=201"), 400, "invalid_request"),
        (api.get("/usage?since=0"), 400, "invalid_request"),
        (api.get("/events", headers={"Last-Event-ID": "7"}), 400, "invalid_request"),
        (api.get(f"/runs/{written}/events", headers={"Last-Event-ID": "999999"}), 400, "invalid_request"),
        (api.post("/runs", json={"txt": "hi"}), 400, "invalid_request"),
        (
            api.post("/runs", content=b'{"text": "hi", "context": ' + b"[" * 100_000, headers=JSON),
            400,
            "invalid_request",
        ),
        (api.post("/runs", json={"text": "hi"}, headers={"Idempotency-Key": "k" * 257}), 400, "invalid_request"),
        (api.post("/runs", data={"text": "hi"}), 415, "not_json"),
        (api.post("/runs", json={"text": " "}), 422, "invalid_task"),
        (api.post("/runs", json={"text": "hi", "agent": "nobody"}), 422, "unknown_agent"),
        (api.post("/runs?wait_secs=40", json={"text": "hi", "output_schema": {"type": 1}}), 422, "invalid_task"),
        (api.post(f"/runs/{written}/fork", json={"step": 99}), 409, "refused"),
        (api.post(cancel, content=big, headers=JSON), 413, "too_large"),
        (api.post(cancel, content=gzip.compress(big), headers=JSON | {"Content-Encoding": "gzip"}), 413, "too_large"),
    ]
    assert [code(response) for response, *_ in tried] == [(status, name) for _, status, name in tried]


def test_a_malformed_request_leaves_the_token_out_of_the_log(api):
    with socket.create_connection((api.base_url.host, api.base_url.port)) as connection:
        connection.sendall(f"GET /headrace/v1/info HTTP/1.1\r\nAuthorization Bearer {api.token}\r\n\r\n".encode())
        assert b" 400 " in connection.recv(100)
    assert api.token not in api.process.err.read_text()


def test_a_large_message_with_a_byte_order_mark_and_a_file_arrives(api):
    file = {"name": "notes.txt", "media_type": "text/plain", "data": b64encode(b"n" * (1 << 20)).decode()}
    body = json.dumps({"text": "Read it.", "files": [file], "metadata": {"a": 1}}).encode("utf-8-sig")
    result = api.post("/runs?wait_secs=40", content=body, headers=JSON).json()["result"]
    assert result["metadata"] == {"a": 1}
    assert api.read(f"/runs/{result['run_id']}")["turns"][0]["attachments"] == ["notes.txt"]


def test_a_run_reads_as_turns_steps_and_calls(api, written):
    run = api.read(f"/runs/{written}")
    (turn,) = run["turns"]
    assert (run["state"], run["agent"], turn["result"]["response"]) == ("completed", "helper", "Written.")
    assert [(step["step"], step["changed_files"]) for step in turn["steps"]] == [(1, True), (2, False), (3, False)]
    model, (bash,) = turn["steps"][1]["model"], turn["steps"][1]["calls"]
    assert (bash["name"], bash["status"], bash["exit_code"], bash["cut"]) == ("bash", "ok", 0, True)
    assert bash["executor"] in [actor["name"] for actor in wait_for(lambda: api.read("/actors")["actors"])]
    times = [turn["started_at"], model["started_at"], model["ended_at"], bash["started_at"], bash["ended_at"]]
    assert [*times, turn["ended_at"]] == sorted([*times, turn["ended_at"]])
    assert sum(step["model"]["usage"]["input_tokens"] for step in turn["steps"]) == run["usage"]["input_tokens"] > 0
    assert len(bash["output"]) == 2000
    assert LONG in api.read(f"/runs/{written}/calls/{bash['call_id']}")["output"]


def test_files_and_diffs_are_read_and_a_browser_only_saves_them(api, written):
    at = f"/runs/{written}"
    assert [file["path"] for file in api.read(f"{at}/files")["files"]] == ["page.html"]
    assert api.read(f"{at}/files", step=0)["files"] == []
    page = api.get(f"{at}/files/content", params={"path": "page.html"})
    assert page.text == PAGE
    assert page.headers["Content-Type"] == "application/octet-stream"
    assert page.headers["Content-Disposition"] == "attachment; filename*=UTF-8''page.html"
    assert page.headers["X-Content-Type-Options"] == "nosniff"
    assert "sandbox" in page.headers["Content-Security-Policy"]
    assert code(api.get(f"{at}/files/content", params={"path": "../page.html"})) == (404, "no_such_file")
    (change,) = api.read(f"{at}/steps/1/diff")["changes"]
    assert f"+{PAGE}" in change["patch"]
    assert api.read(f"{at}/diff")["changes"] == [change]
    assert api.read(f"{at}/steps/2/diff")["changes"] == []
    assert code(api.get(f"{at}/steps/9/diff")) == (404, "no_such_file")


def test_a_fork_is_made_once_and_goes_on_from_its_step(api, written):
    first, again = (api.post(f"/runs/{written}/fork", json={"step": 2}, headers={"Idempotency-Key": "k"}) for _ in "12")
    assert first.json() == again.json()
    fork = first.json()["run_id"]
    assert api.do(f"/runs/{fork}/messages", text="Go on.")["response"] == "Written."
    run = api.read(f"/runs/{fork}")
    assert (run["origin_run_id"], run["origin_step"]) == (written, 2)
    assert [(step["step"], step["changed_files"]) for step in run["turns"][1]["steps"]] == [(3, False)]


def test_an_address_keeps_its_run_through_commands_until_it_is_retired(api):
    address = "team/{a} b%2F"
    lookup = f"/addresses/{quote(address, safe='')}"
    assert code(api.get(lookup)) == (404, "unknown_address")
    run = api.do("/runs", text="one", address=address)["run_id"]
    assert api.do("/runs", text="two", address=address)["run_id"] == api.read(lookup)["run_id"] == run
    reasons = [api.do(f"/runs/{run}/{command}")["reason"] for command in ("retry", "clear", "compact")]
    assert reasons == ["nothing_to_retry", "cleared", "not_compacted"]
    assert [api.post(f"/runs/{run}/retire").json() for _ in "12"] == [{"run_id": run}] * 2
    assert code(api.get(lookup)) == (404, "unknown_address")
    assert api.do(f"/runs/{run}/messages", text="three")["reason"] == "run_retired"


def test_verify_gives_evidence(api, written):
    fork = api.post(f"/runs/{written}/fork").json()["run_id"]
    result = api.do(f"/runs/{fork}/verify", lane="test")
    assert api.read(f"/runs/{fork}")["turns"][-1]["result"] == result
    assert result["verification"]["status"] == "fresh"


def test_the_open_requests_of_all_runs_are_whole_and_answered_at_the_top(api):
    asking, parent = (api.do("/runs", text=text)["run_id"] for text in ("ask", "delegate"))
    found, query = {}, {"limit": 1}
    while True:
        page = api.read("/requests", **query)
        found |= {each["run_id"]: each for each in page["requests"]}
        if not page["next"]:
            break
        query["after"] = page["next"]
    assert page["total"] == len(found)
    assert found[asking]["request"]["options"] == ["red"]
    assert LONG in found[parent]["request"]["prompt"]
    assert api.read("/requests", agent="nobody")["requests"] == []

    decision = {"request_id": found[parent]["request"]["request_id"], "approved": True, "principal": "lead"}
    first, again = (api.do(f"/runs/{parent}/answers", **decision) for _ in "12")
    assert first == again
    assert first["response"] == "Delegated."
    assert code(api.post(f"/runs/{parent}/answers", json=decision | {"approved": False})) == (409, "refused")
    answer = {"request_id": found[asking]["request"]["request_id"], "text": "red"}
    assert api.do(f"/runs/{asking}/answers", **answer)["response"] == "Noted."
    assert not {asking, parent} & {each["run_id"] for each in api.read("/requests")["requests"]}

    (turn,) = api.read(f"/runs/{parent}")["turns"]
    (child,) = turn["steps"][0]["calls"]
    assert (child["kind"], child["status"], child["child_run_id"]) == ("child", "ok", found[parent]["asked_by"])
    assert [(each["outcome"], each["principal"]) for each in turn["requests"]] == [("approved", "lead")]
    assert [run["run_id"] for run in api.read("/runs", parent=parent)["runs"]] == [child["child_run_id"]]


def test_cancelling_a_named_task_is_safe_to_repeat(api):
    first = api.do("/runs", text="ask")
    at = f"/runs/{first['run_id']}"
    queued = api.post(f"{at}/messages?wait_secs=0.05", json={"text": "later", "options": {"on_busy": "queue"}})
    assert (queued.status_code, queued.json()["result"]) == (202, None)
    wait_for(lambda: [turn["state"] for turn in api.read(at)["turns"]] == ["waiting", "pending"])
    answers = [api.post(f"{at}/cancel", json={"task_id": first["task_id"]}).json()["task_id"] for _ in "12"]
    assert answers == [first["task_id"], None]
    api.read(f"/tasks/{queued.json()['task_id']}", wait_secs=40)
    cancelled, completed = api.read(at)["turns"]
    assert (cancelled["state"], cancelled["requests"][0]["outcome"]) == ("cancelled", "withdrawn")
    assert completed["state"] == "completed"


def test_the_list_filters_and_pages_with_text_that_stays_text(api):
    mark = f"50%_'); --{token_hex(4)}"
    runs = [api.do("/runs", text=f"Mend {mark}", reply_to=f"slack:C{n % 2}/1")["run_id"] for n in range(3)][::-1]

    def listed(**query):
        return [run["run_id"] for run in api.read("/runs", **{"text": mark.upper()} | query)["runs"]]

    first = api.read("/runs", text=mark, limit=2)
    assert (first["total"], listed(limit=2), listed(after=first["next"])) == (3, runs[:2], runs[2:])
    assert listed(channel="C1") == listed(channel="slack:c1") == listed(text=runs[1][:12]) == runs[1:2]
    assert listed(channel="slack", agent="Helper", state="completed") == runs
    assert listed(state="failed") == listed(agent="other") == listed(text="%%") == []
    api.do(f"/runs/{runs[2]}/messages", text="Again.")
    assert (listed(), listed(order="updated")) == (runs, [runs[2], *runs[:2]])


def test_usage_actors_and_queues_are_read(api, written):
    buckets = api.read("/usage", agent="helper", bucket="minute")["buckets"]
    assert sum(each["input_tokens"] for each in buckets) >= api.read(f"/runs/{written}")["usage"]["input_tokens"]
    assert any(each["turns"] and 0 < each["turn_p50_secs"] <= each["turn_p95_secs"] for each in buckets)
    assert api.read("/usage", since=0, until=3600)["buckets"] == []
    wait_for(lambda: {"http", "supervisor"} <= {actor["kind"] for actor in api.read("/actors")["actors"]})
    assert "intake" in [queue["name"] for queue in api.read("/queues")["queues"]]


@pytest.mark.parametrize("of_all", [False, True])
def test_a_stream_resumes_from_any_event_with_no_gap_or_repeat(api, of_all):
    with api.stream("GET", "/events") as response:
        start = next(events(response)).id
    api.do("/runs", text="another")
    run = api.do("/runs", text="write", options={"runtime_context": "for tools only"})["run_id"]
    path, start = ("/events", start) if of_all else (f"/runs/{run}/events", "start")
    response = api.get(path, params={"cursor": start, "follow": False})
    assert "for tools only" not in response.text
    _, *whole = events(response)
    own = [event.type for event in whole if event.data["run_id"] == run]
    assert (own[:3], own[-1]) == (["task", "call_started", "call_ended"], "result")
    pieces, last = [], start
    while len(pieces) < len(whole):
        with api.stream(
            "GET", path, params={"cursor": "now", "deltas": False}, headers={"Last-Event-ID": last}
        ) as part:
            pieces += islice(events(part), 1, 1 + min(3, len(whole) - len(pieces)))
        last = pieces[-1].id
    assert pieces == whole


def test_a_stream_goes_on_from_a_read_with_live_text_that_forges_no_event(api):
    waiting = api.do("/runs", text="stream")
    at, seen = f"/runs/{waiting['run_id']}", []
    with api.stream("GET", f"{at}/events", params={"cursor": api.read(at)["cursor"]}) as response:
        api.post(f"{at}/answers", json={"request_id": waiting["requests"][0]["request_id"], "text": "yes"})
        for event in events(response):
            seen.append(event)
            if event.type == "result":
                break
    assert [event.type for event in seen if event.id] == ["ready", "changed", "call_started", "call_ended", "result"]
    deltas = [event.data for event in seen if not event.id]
    assert deltas
    assert all(seen[-1].data["result"]["response"][each["offset"] :].startswith(each["text"]) for each in deltas)
    schema = api.read("/openapi.json") | {"$ref": "#/components/schemas/StreamEvent"}
    for event in seen:
        jsonschema.Draft202012Validator(schema).validate(event.data)


def test_the_asyncapi_document_describes_the_public_subjects(api):
    from faststream.specification.asyncapi.v3_0_0.schema import ApplicationSchema

    document = api.read("/asyncapi.json")
    assert ApplicationSchema(**document).operations.keys() == document["operations"].keys()
    public = (ROOT / "subjects.md").read_text().partition("## For any NATS client")[2].partition("###")[0]
    addresses = {re.sub(r"{\w+}", "NUMBER", channel["address"]) for channel in document["channels"].values()}
    assert set(re.findall(r"^\| `(.+?)`", public, re.M)) <= addresses

    def fits(message, channel, name):
        schema = document | document["channels"][channel]["messages"][name]["payload"]
        return jsonschema.Draft202012Validator(schema).is_valid(message)

    assert fits(api.do("/runs", text="hi"), "results", "Result")
    assert fits({"task_id": "t1", "text_blob": "a" * 64}, "tasks", "Task")
    assert not fits({"text": "hi"}, "tasks", "Task")


def test_the_manual_has_every_route_and_code():
    page = (ROOT / "docs" / "http.md").read_text()
    assert [route.path for route in ROUTES if f"`{route.method} {route.path}`" not in page] == []
    rows = re.findall(r"^\| (\d{3}) \| (.+?) \|", page, re.M)
    assert {name: int(status) for status, names in rows for name in re.findall(r"`(\w+)`", names)} == STATUS
    assert set(get_args(Code)) == STATUS.keys()


@pytest.mark.timeout(0 if EXAMPLES else 240)
def test_schemathesis_finds_no_server_error_and_no_answer_outside_the_document(api, tmp_path):
    """With HEADRACE_TEST_EXAMPLES, that many for each route, every boundary case, and a fresh seed."""
    run = api.do("/runs", text="write", address="fuzzed")
    begun = api.read(f"/runs/{run['run_id']}")["turns"][0]["started_at"]
    (tmp_path / "openapi.json").write_text(json.dumps(api.read("/openapi.json")))
    (tmp_path / "schemathesis.toml").write_text(
        f"""
        headers = {{Authorization = "Bearer {api.token}"}}
        [parameters]
        run_id = "{run["run_id"]}"
        "path.task_id" = "{run["task_id"]}"
        "path.name" = "build"
        "path.call_id" = "1.1"
        "path.address" = "fuzzed"
        follow = false
        wait_secs = 0
        [[operations]]
        include-operation-id = "read_file"
        parameters = {{"query.path" = "page.html"}}
        [[operations]]
        include-operation-id = "trigger_from_outside"
        headers = {{Authorization = "Bearer {BUILD_TOKEN}"}}
        [[operations]]
        include-operation-id = "retire_run"
        parameters = {{run_id = "{api.do("/runs", text="hi")["run_id"]}"}}
        """
    )
    depth = f"-n {EXAMPLES} --phases coverage,fuzzing" if EXAMPLES else "-n 4 --phases fuzzing --seed 7"
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = f"run openapi.json --url {api.base_url.join('/')} --checks {checks} {depth} --suppress-health-check all"
    done = subprocess.run(
        [Path(sys.executable).with_name("schemathesis"), *command.split()],
        cwd=tmp_path,
        env=os.environ | {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"},
        capture_output=True,
        text=True,
    )
    print(done.stdout, done.stderr)
    assert done.returncode == 0
    assert f"Tested: {len(ROUTES)}" in done.stdout
    fuzzed = [each for each in api.read("/schedules/build/firings", limit=1000)["firings"] if each["due"] > begun]
    assert {each["cause"] for each in fuzzed} == {"manual", "external"}
