"""What the standard variables do to one `headrace run`."""

import json
import socket

import pytest

from headrace.errors import SetupError
from headrace.telemetry import export, metrics, observer, traceparent
from headrace.testing import Raw, call
from tests.support.collector import Collector
from tests.support.mcp import small
from tests.support.processes import free_port

RUN = ("run", "Say it.", "--model", "openai/scripted")
TRACE, SPAN = "1" * 32, "2" * 16


@pytest.fixture
def collector(cli):
    with Collector() as receiving:
        cli.env |= receiving.env
        yield receiving


def test_switched_off_nothing_is_imported(cli, model):
    model.script = ["Said."]
    cli.env["PYTHONPROFILEIMPORTTIME"] = "1"
    imported = cli(*RUN).stderr
    assert "headrace.actors.supervisor" in imported
    assert not any(name in imported for name in ("opentelemetry", "prometheus", "headrace.telemetry.observer"))


def test_text_is_sent_on_request_and_a_short_command_sends_its_spans_as_it_ends(cli, model, collector):
    busy = [Raw("Come back later.", 503, {"Retry-After": "0"})]
    model.script = lambda asked: busy.pop() if busy else [call("bash", command="seq 9000"), "Said."][asked.step]
    cli.env |= {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "TRUE", "OTEL_BSP_SCHEDULE_DELAY": "600000"}
    cli(*RUN)

    first, second = (span for span in collector.spans if span.name == "chat scripted")
    turn, tool = map({span.name: span for span in collector.spans}.get, ("invoke_agent general", "execute_tool bash"))
    asked = [{"role": "user", "parts": [{"type": "text", "content": "Say it."}]}]
    assert [json.loads(span.attributes["gen_ai.input.messages"]) for span in (turn, first)] == [asked, asked]
    assert (first.events, first.attributes["gen_ai.response.finish_reasons"]) == (["retry"], ["tool_call"])
    assert [message["role"] for message in json.loads(second.attributes["gen_ai.input.messages"])] == ["tool"]
    assert "Said." in second.attributes["gen_ai.output.messages"]
    assert json.loads(tool.attributes["gen_ai.tool.call.arguments"]) == {"command": "seq 9000"}
    assert tool.attributes["gen_ai.tool.call.result"].startswith("1\n2\n")
    assert turn.resource["service.name"] == "headrace"


def test_what_an_mcp_server_says_in_an_error_stays_out_of_the_trace(cli, model, collector, make_agent):
    model.script = [call("mcp__small__echo", unknown=1), "Said."]
    cli(*RUN, "--agent", make_agent({"headrace.toml": small()}))
    assert "wrong arguments" in model.requests[-1].texts("tool")[0]
    (tool,) = (span for span in collector.spans if span.name == "execute_tool mcp__small__echo")
    assert (tool.attributes["gen_ai.tool.type"], tool.attributes["error.type"]) == ("extension", "tool_error")
    assert not any(b"wrong arguments" in body for body in collector.bodies)


def test_the_sampler_is_obeyed(cli, model, collector):
    model.script = ["Said."]
    cli.env |= {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0"}
    cli(*RUN)
    assert not collector.bodies


@pytest.mark.parametrize("silent", [False, True])
def test_a_dead_collector_holds_up_neither_the_run_nor_the_exit(cli, model, silent):
    model.script = ["Said."]
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        port = deaf.getsockname()[1] if silent else free_port()
        cli.env |= {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}", "OTEL_EXPORTER_OTLP_TIMEOUT": "3600"}
        done = cli(*RUN, "--json")
    assert json.loads(done.stdout)["response"] == "Said."
    assert done.stderr.count("The trace collector takes no spans") <= 1


@pytest.mark.parametrize("name, value", [("OTEL_SDK_DISABLED", "True"), ("OTEL_TRACES_EXPORTER", "none")])
def test_an_endpoint_can_be_overruled(monkeypatch, name, value):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1")
    monkeypatch.setenv(name, value)
    assert observer() is None


@pytest.mark.parametrize(
    "name, value",
    [
        ("OTEL_TRACES_EXPORTER", "zipkin"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
    ],
)
def test_what_cannot_be_exported_is_refused_with_the_variable_to_change(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(SetupError, match=name):
        export.Pipeline()


@pytest.mark.parametrize(
    "text, valid",
    [
        (f" 00-{TRACE}-{SPAN}-03 ", True),
        (f"01-{TRACE}-{SPAN}-01-later", True),
        (f"00-{TRACE}-{SPAN}-01-later", False),
        (f"ff-{TRACE}-{SPAN}-01", False),
        (f"00-{'0' * 32}-{SPAN}-01", False),
        (f"00-{TRACE}-{'0' * 16}-01", False),
        ("", False),
    ],
)
def test_only_a_valid_traceparent_is_stored(text, valid):
    assert traceparent.among({"TraceParent": text}) == (f"00-{TRACE}-{SPAN}-01" if valid else None)


def test_a_label_takes_only_so_many_values():
    label = metrics.Names()
    assert len({label(str(number)) for number in range(1000)}) == metrics.MAX_VALUES + 1
    assert (label("0"), label("999")) == ("0", metrics.OTHER)
