"""What is Telegram's own."""

import json
from asyncio import to_thread

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.bridges.chat import Inbox, albums
from headrace.bridges.chat.splitting import split
from headrace.bridges.telegram import guide, markup, polling
from headrace.errors import SetupError, UnavailableError
from tests.support.chat.double import Thread
from tests.support.chat.looking import checked, reply, tasks_of
from tests.support.chat.telegram import BOT, TOKEN, WEBHOOK_SECRET, TelegramDouble, WebhookDouble, units
from tests.support.waiting import wait_for

URL = "https://bot.example/telegram"
KINDS = '["message", "callback_query"]'


def texts(telegram, where):
    return [post.text for post in telegram.posted(where)]


def test_the_webhook_is_set_and_hears_only_requests_with_the_secret(bridged):
    bridged(telegram := WebhookDouble(), webhook_url=URL)
    wait_for(lambda: telegram.called("setMyCommands"))
    assert (telegram.webhook["url"], telegram.webhook["secret_token"]) == (URL, WEBHOOK_SECRET)
    chat = Thread(telegram.channel())
    forged = json.dumps({"update_id": 1, "message": telegram.message(chat) | {"text": "/ask say forged"}})
    for wrong in (None, "", "another", "é".encode()):
        assert telegram.request(forged, wrong).status_code == 401
    for unknown in ("", "[]", '{"update_id": 2, "poll": {}}', '{"update_id": 3, "callback_query": {"id": "1"}}'):
        assert telegram.request(unknown).status_code == 200
    telegram.say(chat, "say hooked")
    telegram.repeat()
    reply(telegram, chat, "hooked")
    telegram.say(chat, "say end")
    reply(telegram, chat, "end")
    assert (texts(telegram, chat), telegram.polls) == (["hooked", "end"], [])


@pytest.mark.parametrize("kind", [TelegramDouble, WebhookDouble])
def test_an_update_that_cannot_be_stored_is_not_acknowledged(bridged, monkeypatch, kind):
    accept = Inbox.accept

    async def fail_once(inbox, event):
        monkeypatch.setattr(Inbox, "accept", accept)
        raise UnavailableError("The server is away.")

    monkeypatch.setattr(Inbox, "accept", fail_once)
    bridged(telegram := kind())
    reply(telegram, telegram.say(telegram.channel(), "say kept"), "kept")
    assert Inbox.accept is accept


def test_update_ids_that_start_anew_lower_down_are_heard(bridged, monkeypatch):
    monkeypatch.setattr(polling, "POLL_SECS", 1)
    bridged(telegram := TelegramDouble())
    chat = telegram.channel()
    for update_id, word in [(5, "first"), (900_000, "high"), (5, "again")]:
        telegram.update_id = update_id
        telegram.say(chat, f"say {word}")
        reply(telegram, chat, word)
        if word == "high":
            wait_for(lambda: telegram.polls[-1] is None)


def test_of_several_replicas_one_polls(bridged):
    telegram = TelegramDouble()
    for _ in range(3):
        bridged(telegram)
    for number in range(5):
        reply(telegram, telegram.say(telegram.channel(), f"say {number}"), str(number))
    assert telegram.conflicts < 2  # A machine that stalls for a whole lease can cause one.


def test_another_program_that_polls_is_reported_and_outlasted(bridged, monkeypatch, caplog):
    monkeypatch.setattr(polling, "CONFLICT_SECS", 0.05)
    bridged(telegram := TelegramDouble())

    def reported():
        telegram.http.post(f"{telegram.url}/bot{TOKEN}/getUpdates", data={"allowed_updates": KINDS})
        return "Another program polls" in caplog.text

    wait_for(reported)
    reply(telegram, telegram.say(telegram.channel(), "say back"), "back")


def test_a_private_chat_needs_no_command_and_start_is_help(bridged, stack):
    bridged(telegram := TelegramDouble())
    chat = telegram.members[0]
    telegram.say(chat, "/start deep-link", mention=False)
    reply(telegram, chat, "/compact")
    link = {"type": "text_link", "offset": 7, "length": 4, "url": "https://a.example/"}
    telegram.say(chat, "say 😀 this", mention=False, entities=[link])
    reply(telegram, chat, "😀 this (https://a.example/)")
    assert wait_for(lambda: telegram.called("sendChatAction"))[0]["chat_id"] == chat


def test_in_a_group_only_what_calls_on_the_bot_counts_even_with_privacy_mode_off(bridged, stack):
    bridged(telegram := TelegramDouble())
    telegram.privacy, chat = False, telegram.channel()
    telegram.say(chat, "@helper_BOT say mentioned", mention=False)
    answer = reply(telegram, chat, "mentioned")
    for noise in ("say gossip", "/new@other_bot", "/roll say dice", "@Helper_bot2 say no", "a@Helper_bot say no"):
        telegram.say(chat, noise, mention=False)
    telegram.say(chat, "say echoed", **{"from": BOT | {"id": 1}})
    telegram.say(chat, "say news", is_automatic_forward=True)
    telegram.send({"edited_message": telegram.message(Thread(chat)) | {"text": "/ask say edited"}})
    telegram.say(chat, "say replied", mention=False, reply_to_message=answer.raw, message_thread_id=9)
    assert reply(telegram, chat, "replied").thread == Thread(chat)
    other = telegram.message(Thread(chat), telegram.stranger) | {"text": "It is\ndown."}
    telegram.say(chat, "say quoting", reply_to_message=other)
    reply(telegram, chat, "quoting")
    said = ["say mentioned", "say replied", "say quoting\n\nIn reply to:\n> It is\n> down."]
    assert [task.text for task in tasks_of(stack, "say mentioned")] == said
    telegram.say(chat, "/Clear", mention=False)
    reply(telegram, chat, "cleared")


def test_a_forwarded_message_is_a_quotation_and_never_a_command(bridged, stack):
    bridged(telegram := TelegramDouble())
    chat, group = telegram.members[1], telegram.channel()
    forwarded = {"forward_origin": {"type": "hidden_user", "date": 1, "sender_user_name": "Someone"}}
    telegram.say(chat, "say approval", mention=False)
    request_id = reply(telegram, chat, "Ship.").buttons["Approve"].partition(":")[0]
    telegram.say(chat, f"/approve {request_id}", mention=False, **forwarded)
    assert "does not decide that" in wait_for(lambda: texts(telegram, chat)[1:])[0]
    telegram.say(group, "say passed on", **forwarded)
    reply(telegram, telegram.say(group, "say my own"), "my own")
    assert texts(telegram, group) == ["my own"]


def test_an_anonymous_administrator_counts_as_the_group(bridged):
    bridged(telegram := TelegramDouble())
    chat = telegram.channel()
    telegram.say(chat, "say masked", sender_chat={"id": int(chat)})
    assert f'"{chat}"' in reply(telegram, chat, "not allowed").text


def test_each_topic_is_a_conversation_and_general_is_the_group(bridged, stack):
    bridged(telegram := TelegramDouble())
    telegram.privacy, chat = False, telegram.channel()
    for topic in ("7", "8"):
        thread = telegram.say(Thread(chat, topic), f"say topic {topic}")
        telegram.say(thread, "say gossip", mention=False)
        telegram.say(thread, "say approval")
        telegram.press(reply(telegram, thread, "Ship."), "Deny")
        reply(telegram, thread, "Denied by")
        assert len(tasks_of(stack, f"say topic {topic}")) == 2
    assert len(telegram.called("answerCallbackQuery")) == 2
    telegram.say(Thread(chat, "1"), "say general")
    assert reply(telegram, chat, "general").thread == Thread(chat)


def test_an_album_is_one_message_and_one_that_is_not_for_the_bot_is_none(bridged, stack, monkeypatch):
    monkeypatch.setattr(albums, "QUIET_SECS", 0.2)
    release = []
    whole = albums.whole

    async def once_all_are_stored(*arguments):
        await to_thread(wait_for, lambda: release)
        return await whole(*arguments)

    monkeypatch.setattr(albums, "whole", once_all_are_stored)
    bridged(telegram := TelegramDouble())
    telegram.privacy, chat = False, telegram.channel()
    telegram.say(chat, "say album", files=[("a.txt", b"a"), ("b.txt", b"b"), ("c.txt", b"gone")])
    release.append(True)
    reply(telegram, chat, "album")
    assert TOKEN not in reply(telegram, chat, "does not get c.txt").text
    telegram.say(chat, "holiday", mention=False, files=[("d.txt", b"d"), ("e.txt", b"e")])
    sizes = [telegram.stored(None, b"small"), telegram.stored(None, b"large")]
    telegram.say(chat, "say photo", photo=sizes, message_id=12)
    reply(telegram, chat, "photo")
    files = [[file.name for file in task.files] for task in tasks_of(stack, "say album")]
    assert files == [["a.txt", "b.txt"], ["12.jpg"]]
    assert telegram.called("getFile")[-1]["file_id"] == sizes[1]["file_id"]


def test_a_group_that_becomes_a_supergroup_keeps_its_run_and_its_open_request_under_both_ids(bridged, stack):
    bridged(telegram := TelegramDouble())
    old, new = telegram.channel(), telegram.channel()
    reply(telegram, telegram.say(old, "say before moving"), "before moving")
    reply(telegram, telegram.say(old, "say question"), "Which one?")
    telegram.migrated[old] = new
    telegram.send({"message": telegram.message(Thread(new)) | {"migrate_from_chat_id": int(old)}})
    reply(telegram, telegram.say(new, "the second"), "the second")
    assert len(tasks_of(stack, "say before moving")) == 2
    for name in (old, new):
        stack.client.submit("say approval", reply_to=f"telegram:{name}")
        request = wait_for(lambda: [post for post in telegram.posted(new) if post.buttons])[0]
        telegram.press(request, "Approve")
        wait_for(lambda request=request: not request.buttons)


def test_events_are_acknowledged_while_an_answer_is_being_cut(bridged, monkeypatch):
    measure, entered, release = markup.measure, [], []

    def slowly(text):
        entered.append(text)
        wait_for(lambda: release)
        return measure(text)

    monkeypatch.setattr(markup, "measure", slowly)
    bridged(telegram := WebhookDouble())
    chat = telegram.say(telegram.channel(), "say slow")
    wait_for(lambda: entered)
    telegram.say(chat, "say heard meanwhile")
    release.append(True)
    reply(telegram, chat, "heard meanwhile")


def test_formatting_that_telegram_refuses_goes_again_as_plain_text(bridged):
    bridged(telegram := TelegramDouble())
    telegram.refuses_entities = True
    post = reply(telegram, telegram.say(telegram.channel(), "say [a](https://a.example/x_y) for @ann_smith"), "for")
    assert post.text == "[a](https://a.example/x_y) for @\u2060ann_smith"


@pytest.mark.parametrize(
    ("env", "table", "problem"),
    [
        ({"TELEGRAM_BOT_TOKEN": "1:wrong"}, {}, "Check TELEGRAM_BOT_TOKEN"),
        ({"TELEGRAM_BOT_TOKEN": ""}, {}, "TELEGRAM_BOT_TOKEN is not set"),
        ({"TELEGRAM_BOT_TOKEN": "1:a/../b"}, {}, "not a bot's token"),
        ({"TELEGRAM_API_URL": "wrong"}, {}, "TELEGRAM_API_URL"),
        ({"TELEGRAM_WEBHOOK_SECRET": "a b"}, {}, "letters, digits"),
        ({}, {"webhook_url": URL}, "TELEGRAM_WEBHOOK_SECRET is not set"),
        ({}, {}, "deleteWebhook"),
    ],
)
def test_a_setup_that_cannot_work_stops_it_at_the_start(bridged, env, table, problem):
    telegram = TelegramDouble()
    telegram.webhook = {"url": URL}
    with pytest.raises(SetupError, match=problem):
        bridged(telegram, env=env, **table)


def test_the_guide_has_the_steps_and_doctor_checks_the_bot():
    assert "@BotFather" in guide("bot").steps[0]
    with WebhookDouble().running() as telegram:
        said = checked(telegram, TELEGRAM_WEBHOOK_SECRET="")
        assert said.startswith("@Helper_bot, by long polling. Privacy mode is on")
        telegram.webhook = {"url": URL, "pending_update_count": 3, "last_error_message": "Connection refused"}
        with pytest.raises(SetupError, match="Connection refused"):
            checked(telegram)
        assert {method for method, _ in telegram.calls} == {"getMe", "getWebhookInfo"}


@pytest.mark.parametrize(
    ("markdown", "text", "entities"),
    [
        ("# 😀 Title\n**b** ~~s~~", "😀 Title\nb s", [("bold", 0, 8), ("bold", 9, 1), ("strikethrough", 11, 1)]),
        ("a\n```py\n**x**\n\ny\n```\nb", "a\n**x**\n\ny\nb", [("pre", 2, 8)]),
        ("**a `b`** [c](https://a.example)", "a b c", [("bold", 0, 2), ("code", 2, 1), ("text_link", 4, 1)]),
        ("[c](http://localhost) __init__ a@b.c", "[c](http://localhost) __init__ a@b.c", []),
        ("@ann https://a.example/@ann", "@ann https://a.example/@ann", [("code", 0, 4)]),
        ("```\n```", "```\n```", []),
    ],
)
def test_markdown_becomes_text_and_entities(markdown, text, entities):
    formatted = markup.formatted(markdown)
    assert (formatted.text, [(each.type, each.offset, each.length) for each in formatted.entities]) == (text, entities)


PIECES = ["**", "`", "```\n", "\n", " ", "😀", "@ann", "word", "[a](https://a.example)", "# ", "~~", "`a` " * 60]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=40).map("".join))
def test_every_part_of_any_text_keeps_to_telegrams_rules(markdown):
    for part in split(markdown, markup.LIMIT, markup.measure):
        for text, entities in (markup.formatted(part), markup.plain(part)):
            assert text.strip()
            assert units(text) <= 4096
            TelegramDouble().check_entities(text, msgspec.to_builtins(entities))
