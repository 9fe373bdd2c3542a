"""What is Discord's own."""

import asyncio
import json

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from headrace.bridges.chat import Inbox
from headrace.bridges.discord import guide, webhook
from headrace.errors import SetupError
from tests.support.chat.discord import DiscordDouble
from tests.support.chat.double import Thread
from tests.support.chat.looking import checked, reply, tasks_of
from tests.support.waiting import wait_for


def test_only_a_request_with_the_right_signature_is_heard(bridged):
    bridged(discord := DiscordDouble())
    pong = discord.request(ping := b'{"type": 1}')
    assert (pong.json(), pong.headers["Content-Type"].partition(";")[0]) == ({"type": 1}, "application/json")
    wrongs = [{"key": Ed25519PrivateKey.generate()}, {"Timestamp": "1"}, {"Timestamp": "é".encode()}]
    for wrong in (*wrongs, {"Ed25519": ""}, {"Ed25519": "zz"}, {"Ed25519": "é".encode()}):
        assert discord.request(ping, **wrong).status_code == 401
    for unknown in (b"", b"[]", b'{"type": 4}', b'{"type": 2}'):
        assert discord.request(unknown).status_code == 400


def test_a_command_is_shown_to_the_channel_and_the_bot_types(bridged):
    bridged(discord := DiscordDouble())
    thread = discord.say(discord.channel(), "say shown", files=[("a.txt", b"a")])
    assert discord.response["data"]["content"] == ">>> say shown\n[a.txt]"
    reply(discord, thread, "shown")
    wait_for(lambda: thread in discord.typing)
    discord.say(thread, "say " + "😀" * 5000)
    assert discord.response["data"]["content"].endswith("😀…")
    wait_for(lambda: "".join(post.text for post in discord.posted(thread)).count("😀") == 5000)


def test_a_store_that_hangs_still_gets_a_response_which_only_the_person_sees(bridged, monkeypatch):
    monkeypatch.setattr(webhook, "STORE_SECS", 0.05)
    monkeypatch.setattr(Inbox, "accept", lambda inbox, event: asyncio.Event().wait())
    bridged(discord := DiscordDouble())
    command = {"type": 2, "id": "1", "channel_id": "1", "user": {"id": discord.members[0]}, "data": {"name": "help"}}
    data = discord.request(json.dumps(command).encode()).json()["data"]
    assert "may not have reached" in data["content"]
    assert data["flags"] & 64


def test_a_channel_each_of_its_threads_and_a_direct_chat_are_conversations_of_their_own(bridged, stack):
    bridged(discord := DiscordDouble())
    channel = discord.channel()
    for number, place in enumerate([Thread(channel), discord.thread_in(channel), Thread(discord.members[0])]):
        reply(discord, discord.say(place, f"say place {number}"), f"place {number}")
        assert [task.reply_to for task in tasks_of(stack, f"say place {number}")] == [f"discord:{place}"]


def test_the_other_commands_carry_their_options_in_order(bridged, stack):
    bridged(discord := DiscordDouble())
    thread = discord.say(discord.channel(), "/help")
    assert "/ask" in reply(discord, thread, "compact").text
    discord.say(thread, "/new say approval")
    request_id = reply(discord, thread, "Ship.").buttons["Deny"].partition(":")[0]
    discord.say(thread, f"/deny {request_id} not this week")
    reply(discord, thread, "not this week")


def test_a_question_from_elsewhere_opens_a_thread_and_is_answered_in_a_form(bridged, stack):
    bridged(discord := DiscordDouble(), post_to=("*",))
    stack.client.submit("say question", reply_to=f"discord:{(channel := discord.channel())}")
    question = reply(discord, channel, "Which one?")
    discord.opened_by(question)
    discord.press(question, "Write an answer", discord.stranger)
    assert discord.posts[-1].private
    discord.press(question, "Write an answer")
    discord.fill_in(question, "/new is\nmy answer")
    wait_for(lambda: "/new is\nmy answer" in [post.text for post in discord.posted(question.thread)])
    wait_for(lambda: not question.buttons)


def test_a_note_opens_no_thread_and_a_result_stays_in_the_channel_where_none_may_be_opened(bridged, stack):
    bridged(discord := DiscordDouble(), post_to=("*",))
    stack.client.post(f"discord:{(channel := discord.channel())}", "A note.", "1")
    stack.client.post(f"discord:{channel}", "Another.", "2")
    reply(discord, channel, "Another.")
    discord.permissions &= ~(1 << 35)
    stack.client.submit("say threadless", reply_to=f"discord:{channel}")
    reply(discord, channel, "threadless")
    stack.client.post(f"discord:{channel}", "The last.", "3")
    reply(discord, channel, "The last.")
    reply(discord, discord.say(channel, "say further"), "further")
    assert (discord.parents, len(tasks_of(stack, "say threadless"))) == ({}, 2)


def test_a_destination_that_is_no_id_is_refused(bridged, stack):
    bridged(DiscordDouble(), post_to=("*",))
    run_id = stack.client.run("say astray", reply_to="discord:1/../../users/@me").run_id
    assert "numeric ids" in wait_for(lambda: stack.client.show(run_id).undelivered)[0].error


def test_a_channel_cannot_pass_for_a_thread_of_one_where_the_bot_may_post(bridged, stack):
    discord = DiscordDouble()
    allowed, closed = discord.channel(), discord.channel()
    bridged(discord, post_to=(allowed,))
    for target in (closed, discord.thread_in(closed).id):
        run_id = stack.client.run("say smuggled", reply_to=f"discord:{allowed}/{target}").run_id
        lost = wait_for(lambda run_id=run_id: stack.client.show(run_id).undelivered or discord.posts)
        assert discord.posts == []
        assert "is not a thread of" in lost[0].error


def test_members_of_a_listed_role_are_allowed(bridged):
    bridged(discord := DiscordDouble(), allow=(), roles=("55",))
    discord.roles = {discord.stranger: ["54", "55"], discord.members[0]: ["54"]}
    reply(discord, discord.say(discord.channel(), "say welcome", discord.stranger), "welcome")
    assert reply(discord, discord.say(discord.channel(), "say welcome"), "not allowed").private


def test_where_the_bot_could_not_answer_the_person_is_told_at_once(bridged):
    bridged(discord := DiscordDouble())
    discord.permissions = 1 << 10 | 1 << 11
    thread = discord.say(discord.thread_in(discord.channel()), "say unheard")
    assert reply(discord, thread, "Give me Send Messages In Threads").private


def test_a_file_that_is_stored_elsewhere_is_not_fetched(bridged):
    bridged(discord := DiscordDouble())
    with DiscordDouble().running() as elsewhere:
        discord.stored = elsewhere.stored
        reply(discord, discord.say(discord.channel(), "say far", files=[("far.txt", b"far")]), "not stored at Discord")


def test_an_outage_at_the_start_only_delays_the_commands(bridged):
    discord = DiscordDouble()
    discord.down = True
    host = bridged(discord)
    wait_for(lambda: "not registered" in host.troubles.get("discord", ""))
    discord.down = False
    wait_for(lambda: "ask" in discord.commands and not host.troubles)


@pytest.mark.parametrize(
    ("variable", "value"),
    [("DISCORD_BOT_TOKEN", "wrong"), *(("DISCORD_PUBLIC_KEY", key) for key in ("", "wrong", "ab" * 32))],
)
def test_a_wrong_variable_stops_it_at_the_start(bridged, variable, value):
    with pytest.raises(SetupError, match=variable):
        bridged(DiscordDouble(), env={variable: value})


def test_the_guide_has_the_steps_and_doctor_checks_the_application():
    assert "DISCORD_PUBLIC_KEY" in " ".join(guide("bot").steps)
    with DiscordDouble().running() as discord:
        detail = checked(discord)
        assert "no Interactions Endpoint URL yet" in detail
        assert "client_id=4242&" in detail
        assert discord.commands == {}
