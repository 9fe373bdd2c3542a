"""What is Slack's own."""

import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from headrace.bridges.chat import wording
from headrace.bridges.slack import markup, socket_mode
from headrace.errors import SetupError, UsageError
from tests.support.chat.double import Fault
from tests.support.chat.looking import checked, reply, tasks_of
from tests.support.chat.slack import SlackDouble, SocketDouble
from tests.support.waiting import wait_for


def test_only_a_fresh_request_with_the_right_signature_is_heard(bridged):
    bridged(slack := SlackDouble())
    body = json.dumps({"type": "url_verification", "challenge": "abc"}).encode()
    assert slack.request(body).text == "abc"
    for wrong in ({"secret": "another"}, {"age_secs": 400}, {"age_secs": -400}, {"signature": "v0=é".encode()}):
        assert slack.request(body, **wrong).status_code == 401
    assert slack.request(b"x" * (2 << 20)).status_code == 413
    for unknown in (b"", b"[]", b"{", b'{"type": "event_callback", "event": {"type": "team_join"}}'):
        assert slack.request(unknown).status_code == 200


def test_the_two_events_of_a_mention_make_one_task_in_either_order_and_at_once(bridged, stack):
    bridged(slack := SlackDouble())
    with ThreadPoolExecutor() as pool:
        ways = {
            "forwards": lambda pair: list(map(slack.deliver, pair)),
            "backwards": lambda pair: list(map(slack.deliver, pair[::-1])),
            "together": lambda pair: list(pool.map(slack.deliver, pair * 2)),
        }
        for name, deliver in ways.items():
            thread, pair = slack.payloads(slack.channel(), f"say {name}")
            deliver(pair)
            reply(slack, thread, name)
            slack.say(thread, "say end")
            reply(slack, thread, "end")
            assert len(tasks_of(stack, f"say {name}")) == len(slack.posted(thread)) == 2


def test_a_direct_chat_is_one_conversation_in_which_bots_and_edits_are_ignored(bridged, stack):
    bridged(slack := SlackDouble())
    slack.say("D1", "say direct", mention=False)
    assert reply(slack, "D1", "direct").thread.id is None
    for more in ({"bot_id": "B2"}, {"subtype": "message_changed"}, {"user": "UBOT"}):
        slack.deliver(slack.payloads("D1", "say noise", mention=False, **more)[1][0])
    slack.say("D1", "say again", mention=False)
    reply(slack, "D1", "again")
    assert [task.text for task in tasks_of(stack, "say direct")] == ["say direct", "say again"]
    wait_for(lambda: sorted(kind for kind, *_ in slack.reactions) == ["add", "add", "remove", "remove"])
    slack.say("D1", "!clear", mention=False)
    reply(slack, "D1", "cleared")


def test_an_edit_that_adds_a_mention_and_a_word_to_a_colleague_do_not_reach_the_agent(bridged):
    bridged(slack := SlackDouble())
    thread = slack.say(slack.channel(), "say question")
    reply(slack, thread, "Which one?")
    _, (_, mention) = slack.payloads(thread, "edited", edited={"user": "UANN", "ts": "1.0"})
    slack.deliver(mention)
    _, (aside,) = slack.payloads(thread, "", mention=False)
    aside["event"]["text"] = "<@UBOB> what do you think?"
    slack.deliver(aside)
    slack.say(thread, "The second.", mention=False)
    assert wait_for(lambda: slack.posted(thread)[1:])[0].text == "The second."


def test_members_of_a_listed_group_are_allowed(bridged):
    bridged(slack := SlackDouble(), allow=(), groups=("S1",))
    slack.groups["S1"] = ["UNEW"]
    reply(slack, slack.say(slack.channel(), "say welcome", "UNEW"), "welcome")
    reply(slack, slack.say(slack.channel(), "say welcome"), "not allowed")


def test_the_token_is_not_sent_for_a_file_that_is_stored_elsewhere(bridged):
    bridged(slack := SlackDouble())
    with SlackDouble().running() as elsewhere:
        thread, (event, _) = slack.payloads(slack.channel(), "say linked")
        event["event"]["files"] = [elsewhere._stored("far.txt", b"far")]
        slack.deliver(event)
        reply(slack, thread, "not stored at Slack")


def test_a_call_that_is_too_long_to_show_can_only_be_denied(bridged, monkeypatch):
    monkeypatch.setattr(wording, "MAX_REPLY_CHARS", 4)
    bridged(slack := SlackDouble())
    request = reply(slack, thread := slack.say(slack.channel(), "say approval"), "Approval needed")
    assert list(request.buttons) == ["Deny"]
    slack.say(thread, f"!approve {request.buttons['Deny'].partition(':')[0]}")
    reply(slack, thread, "was too long to show")
    slack.press(request, "Deny")
    reply(slack, thread, "Denied by")


def test_posts_keep_the_pace_that_slack_allows(bridged, stack):
    bridged(slack := SlackDouble(), pace_secs=None, post_to=("CPACED",))
    slack.least_gap_secs = 0.9
    for text in ("one", "two"):
        stack.client.post("slack:CPACED", text, text)
    assert reply(slack, "CPACED", "two")


def test_a_request_posted_at_the_top_of_a_channel_is_decided_there(bridged, stack):
    bridged(slack := SlackDouble(), post_to=("CTOP",))
    slack.faults["CTOP"].append(Fault.BROKEN)
    stack.client.submit("say approval", reply_to="SLACK:CTOP")
    request = reply(slack, "CTOP", "Ship.")
    slack.press(request, "Deny")
    wait_for(lambda: [post.text for post in slack.posted(request.thread)[1:]] == ["Denied by slack:UANN."] * 2)


def test_socket_mode_needs_no_listener_and_outlasts_a_disconnect_and_a_refusal(bridged):
    host = bridged(slack := SocketDouble())
    assert host.url is None
    thread = slack.say(slack.channel(), "say approval")
    request = reply(slack, thread, "Ship.")
    slack.refuse_sockets = 1
    slack.portal.call(slack.sockets[0].send_json, {"type": "disconnect", "reason": "refresh_requested"})
    wait_for(lambda: "down" in host.troubles.get("slack", ""))
    slack.press(request, "Approve")
    reply(slack, thread, "Approved by")
    assert (slack.refuse_sockets, host.troubles) == (0, {})


def test_socket_mode_replaces_a_socket_that_gives_no_pongs(bridged, monkeypatch):
    monkeypatch.setattr(socket_mode, "PING_SECS", 0.4)
    slack = SocketDouble()
    slack.deaf_sockets = 1
    bridged(slack)
    wait_for(lambda: len(slack.sockets) > 1)
    reply(slack, slack.say(slack.channel(), "say heard"), "heard")


@pytest.mark.parametrize("variable", ["SLACK_BOT_TOKEN", "SLACK_APP_TOKEN", "SLACK_API_URL"])
def test_a_wrong_variable_stops_it_at_the_start(bridged, variable):
    with pytest.raises(SetupError, match=variable):
        bridged(SocketDouble(), env={variable: "wrong"})


def test_an_address_that_cannot_be_used_is_explained(bridged):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SetupError, match="--http"):
        bridged(SlackDouble(), http=f"127.0.0.1:{taken.getsockname()[1]}")
    with pytest.raises(UsageError, match="HOST:PORT"):
        bridged(SlackDouble(), http="localhost")


def test_init_prints_the_manifest_and_doctor_checks_the_app(cli):
    made = cli.json("init", "bot", "--bridge", "Slack")
    assert "SLACK_BOT_TOKEN" in " ".join(made["steps"])
    settings = cli.folder / "bot" / "headrace.toml"
    assert "[bridges.slack]\nallow = []" in settings.read_text()
    settings.write_text(edited := settings.read_text().replace("[]", '["UANN"]'))
    assert "app_mention" in cli("init", "bot", "--bridge", "slack").stdout
    assert settings.read_text() == edited

    with SocketDouble().running() as slack:
        cli.env = slack.env
        slack.scopes = ",".join(json.loads(made["manifest"])["oauth_config"]["scopes"]["bot"])
        assert checked(slack).startswith("helper in Example, by Socket Mode.")
        slack.scopes = slack.scopes.replace("files:read,", "")
        (found,) = [each for each in cli.json("doctor", "--agent", "bot", status=3) if each["check"] == "slack"]
        assert not found["ok"]
        assert found["detail"] == "The Slack app lacks the scopes files:read. Add them, and install it again."


def test_up_hosts_the_bridge_of_its_settings_and_tells_of_its_trouble(cli, model, make_agent):
    model.script = ["Hello."]
    agent = make_agent({"headrace.toml": '\ufeff[bridges.slack]\r\nallow = ["uann"]\r\n'})
    with SocketDouble().running() as slack:
        slack.refuse_sockets = 1000
        cli.env |= slack.env
        cli.serve("up", "--agent", agent, "--model", "openai/scripted", "--without", "executor,recorder,http")
        assert "socket to Slack" in cli("actors", "--agent", agent).stdout
        slack.refuse_sockets = 0
        reply(slack, slack.say(slack.channel(), "Hi."), "Hello.")


def test_every_kind_of_key_in_the_bridges_stream_is_on_the_page_of_subjects(bridged, stack):
    host = bridged(slack := SlackDouble())
    reply(slack, slack.say(slack.channel(), "say approval"), "Ship.")
    reply(slack, slack.say(slack.channel(), "!help"), "compact")
    run_id = stack.client.run("say nothing").run_id
    stack.client.post("slack:CNEVER", "Refused.", "key", run_id)
    wait_for(lambda: stack.client.show(run_id).undelivered)

    bus = stack.client._client.deployment.bus
    info = stack.client._portal.call(bus.stream_info, host.client.deployment.names.bridge_stream("slack"), ">")
    used = {
        re.sub("[0-9a-f]{20,}", "*", key).removeprefix("headrace.bridge.slack.") for key in info["state"]["subjects"]
    }
    section = (Path(__file__).parents[2] / "subjects.md").read_text().partition("## Bridges\n")[2].partition("\n#")[0]
    assert used == {
        re.sub("[A-Z]+", "*", key) for key in re.findall(r"(?m)^\| `([a-z]+\.\S+)` \| (?!on GitHub)", section)
    }


@pytest.mark.parametrize(
    ("markdown", "slack"),
    [
        ("# Title\n**bold** and ~~gone~~", "*Title*\n*bold* and ~gone~"),
        ("[docs](https://a.example/?a=1&b=2)", "<https://a.example/?a=1&amp;b=2|docs>"),
        ("See https://a.example/_q_?a&b.", "See <https://a.example/_q_?a&amp;b>."),
        ("(https://a.example/x) <https://a.example/>", "(<https://a.example/x>) &lt;<https://a.example/>&gt;"),
        ("https://a.example/A_(b) https://a.example|x", "<https://a.example/A_(b)> <https://a.example>|x"),
        ("[x](!channel) <!here>", "[x](!channel) &lt;!here&gt;"),
        ("`**kept**` 2**3**4", "`**kept**` 2**3**4"),
        ("```py\n# **kept**\n```", "```\n# **kept**\n```"),
    ],
)
def test_markdown_becomes_slacks_markup(markdown, slack):
    assert markup.to_slack(markdown) == slack


def test_slacks_markup_becomes_what_was_typed():
    text = "<@UBOT> ask <@UANN> in <#C1|ops> of <http://a.example|a.example>, <https://b.example|this> &amp;lt; &lt;"
    assert markup.from_slack(text, "UBOT") == "ask @UANN in #ops of a.example, this (https://b.example) &lt; <"
