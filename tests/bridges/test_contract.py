"""What every chat bridge must do, end to end. A platform joins by adding its double to `DOUBLES`."""

import re
import signal

import pytest

from headrace.errors import UsageError
from headrace.messages.entries import Answered
from tests.support.chat.discord import DiscordDouble
from tests.support.chat.double import Fault
from tests.support.chat.github import GitHubDouble
from tests.support.chat.slack import SlackDouble
from tests.support.chat.telegram import TelegramDouble
from tests.support.chat.world import CODE, LONG, PROSE, start_deployment
from tests.support.waiting import bodies, content_of, lines, wait_for

DOUBLES = [SlackDouble, TelegramDouble, DiscordDouble, GitHubDouble]

once = pytest.mark.parametrize("shared", DOUBLES[:1], indirect=True, ids=lambda double: double.name)
"""For what the engine does alike on every platform."""


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    with start_deployment([kind() for kind in DOUBLES], tmp_path_factory.mktemp("world")) as world:
        yield world


@pytest.fixture(scope="module", params=DOUBLES, ids=lambda double: double.name)
def shared(request, deployment):
    return deployment.turn_to(request.param.name)


@pytest.fixture
def world(shared):
    yield shared
    violations, shared.double.violations = shared.double.violations, []
    if shared.bridge.poll() is not None:
        shared.start_bridge()
    assert violations == []


@pytest.fixture
def chat(world):
    return world.double


def needs(ability):
    if not ability:
        pytest.skip("The platform cannot do this.")


def decide(chat, post, approve, user=None):
    if chat.has_buttons:
        chat.press(post, "Approve" if approve else "Deny", user)
    else:
        chat.say(post.thread, re.search(rf"[/!]{'approve' if approve else 'deny'} \w+", post.text)[0], user)


def assert_whole(world, thread):
    world.reply(thread, PROSE[-1])
    parts = world.texts(thread)
    if not world.double.sends_once:
        parts = list(dict.fromkeys(parts))
    code, prose = [], []
    for part in parts:
        pieces = re.split(r"(?m)^```.*$", part)
        assert len(pieces) % 2 == 1
        prose += "\n".join(pieces[::2]).splitlines()
        code += "\n".join(pieces[1::2]).splitlines()
    assert (list(filter(None, prose)), list(filter(None, code))) == (PROSE, CODE)


def test_a_thread_is_one_run_and_its_people_are_journalled(world, chat):
    thread = chat.say(chat.channel(), "echo one & <two>")
    assert world.reply(thread).text == "Echo: one & <two>"
    chat.say(thread, "count", chat.members[1], mention=not chat.hears_chatter)
    world.reply(thread, "Messages: 2.")
    tasks = world.tasks(world.run_of("echo one &"))
    assert [task.principal for task in tasks] == [f"{chat.name}:{user}" for user in chat.members]
    world.reply(chat.say(chat.channel(), "count"), "Messages: 1.")


@once
def test_a_channel_is_routed_to_its_agent(world, chat):
    assert "Be the other one." in world.reply(chat.say(chat.channel("routed"), "who")).text
    assert "Help." in world.reply(chat.say(chat.channel(), "who")).text


def test_a_stranger_is_told_how_to_get_access_and_starts_nothing(world, chat):
    thread = chat.say(chat.channel(), "echo forbidden", chat.stranger)
    assert "not allowed" in world.reply(thread).text
    chat.say(thread, "echo forbidden again", chat.stranger)
    world.settle(thread)
    assert len([post for post in chat.posted(thread) if not post.private]) == 1 + (not chat.refuses_in_private)
    assert not any("forbidden" in str(request.body) for request in world.model.requests)


def test_talk_that_is_not_for_the_agent_is_not_even_stored(world, chat):
    needs(chat.hears_chatter)
    chat.say(channel := chat.channel(), "echo idle-gossip", mention=False)
    world.settle(chat.say(channel, "/help"))
    assert not any(b"idle-gossip" in content_of(path) for path in world.folder.glob("store-*/**/*.blk"))


@once
def test_messages_during_a_turn_steer_it_in_order_and_get_one_answer(world, chat):
    thread = chat.say(chat.channel(), "hold steering")
    wait_for(lambda: "steering" in world.held)
    for number in range(5):
        chat.say(thread, f"echo step {number}")
    run = world.run_of("hold steering")
    wait_for(lambda: len(world.tasks(run)) == 6)
    world.released.add("steering")
    world.reply(thread)
    world.settle(thread)
    assert [task.text for task in world.tasks(run)[1:6]] == [f"echo step {number}" for number in range(5)]
    assert world.texts(thread)[:-1] == ["Echo: step 4"]


def test_a_question_is_answered_by_a_message_or_a_button(world, chat):
    thread = chat.say(chat.channel(), "ask first")
    world.reply(thread, "Which colour, first?")
    chat.say(thread, "mauve")
    world.reply(thread, "Tool said: mauve")
    needs(chat.has_buttons)
    chat.say(thread, "ask second")
    chat.press(world.reply(thread, "Which colour, second?"), "green")
    world.reply(thread, "Tool said: green")


def test_only_a_decision_by_an_allowed_person_approves(world, chat):
    thread = chat.say(chat.channel(), f"gate {chat.name}.txt")
    request = world.reply(thread, "Approval needed")
    assert f"{chat.name}.txt" in request.text
    chat.say(thread, "yes, approve")
    world.reply(thread, "a message does not decide that")
    chat.say(thread, "/approve")
    world.reply(thread, "by its id")
    decide(chat, request, True, chat.stranger)
    world.reply(thread, "not allowed")
    run = world.run_of(f"gate {chat.name}.txt")
    assert bodies(world.client, run, Answered) == []

    decide(chat, request, True, chat.members[1])
    world.reply(thread, f"Approved by {chat.name}:{chat.members[1]}")
    wait_for(lambda: lines(world.folder / f"{chat.name}.txt") == ["x"] and not request.buttons)
    (answer,) = bodies(world.client, run, Answered)
    assert answer.principal == f"{chat.name}:{chat.members[1]}"
    chat.say(thread, f"/deny {answer.request_id}")
    world.reply(thread, "already decided")
    world.client.retire(run)


@once
def test_a_denial_by_reply_gives_its_reason_and_counts_only_in_that_channel(world, chat):
    thread = chat.say(chat.channel(), "gate denied.txt")
    world.reply(thread, "Approval needed")
    (request,) = world.client.show(world.run_of("gate denied.txt")).requests
    world.reply(chat.say(chat.channel(), f"/approve {request.request_id}"), "posted here")
    chat.say(thread, f"/DENY {request.request_id} not today")
    assert "not today" in world.reply(thread, "Tool said").text
    assert not (world.folder / "denied.txt").exists()


@once
def test_commands_act_on_the_threads_run(world, chat):
    thread = chat.say(chat.channel(), "/help")
    assert "compact" in world.reply(thread).text
    steps = [
        ("/clear", "no conversation here"),
        ("echo " + "word " * 200, "Echo"),
        ("/cancel", "Nothing is in progress"),
        ("/compact", "summary"),
        ("/clear the cache", "takes no further words"),
        ("/clear", "is cleared"),
        ("count", "Messages: 1."),
        ("/new", "new conversation"),
        ("count", "Messages: 1."),
        ("count", "Messages: 2."),
        ("/new count", "Messages: 1."),
        ("ask to be cancelled", "Which colour"),
        ("/cancel", "Cancelled."),
    ]
    for number, (said, expected) in enumerate(steps, 1):
        chat.say(thread, said)
        assert expected in wait_for(lambda number=number: world.texts(thread)[number:])[0]


@once
def test_a_thread_whose_run_was_retired_begins_anew(world, chat):
    thread = chat.say(chat.channel(), "echo short-lived")
    world.reply(thread)
    world.client.retire(world.run_of("echo short-lived"))
    chat.say(thread, "count")
    world.reply(thread, "Messages: 1.")
    chat.say(thread, "count")
    world.reply(thread, "Messages: 2.")


def test_model_text_pings_nobody_and_keeps_its_characters(world, chat):
    plain = "a_b, 1 < 2, an unclosed * and https://a.example/x_y_z with https://b.example/_q_"
    thread = chat.say(chat.channel(), f"echo {plain} {chat.pings}")
    assert plain in world.reply(thread).text


def test_a_long_answer_arrives_whole_through_a_429_and_a_500_and_no_secret_is_kept(world, chat):
    assert len(LONG) > 70_000
    channel = chat.channel()
    chat.faults[channel] += [Fault.NONE, Fault.LIMITED, Fault.BROKEN]
    assert_whole(world, chat.say(channel, "long"))
    assert "will try again" in world.bridge.err.read_text()
    for path in (*world.folder.glob("*.err"), *world.folder.glob("*.out"), *world.folder.glob("store-*/**/*.blk")):
        assert not [secret for secret in chat.secrets if secret.encode() in content_of(path)]


def test_a_reply_that_is_refused_shows_in_its_run_and_the_next_goes_out(world, chat):
    channel = chat.channel()
    chat.faults[channel] += [Fault.NONE, Fault.REFUSED]
    thread = chat.say(channel, "long and refused")
    run = world.run_of("long and refused")
    (lost,) = wait_for(lambda: world.client.show(run).undelivered)
    assert (lost.destination, lost.sent) == (f"{chat.name}:{thread}", 1)
    if chat.name == DOUBLES[0].name:
        assert lost.error in world.cli("show", run).stdout
    world.settle(thread)


@once
def test_a_channel_that_is_rate_limited_holds_up_no_other(world, chat):
    blocked = chat.channel("open")
    chat.faults[blocked].append(Fault.BLOCKED)
    for number in range(20):
        world.client.post(f"{chat.name}:{blocked}", "Waiting.", str(number))
    wait_for(lambda: not chat.faults[blocked])
    world.reply(chat.say(chat.channel(), "echo free"))
    assert chat.posted(blocked) == []


def test_a_task_names_where_its_requests_and_result_go_and_replies_there_continue_it(world, chat):
    channel = chat.channel("open")
    waiting = world.client.run("ask the channel", 60, agent="helper", reply_to=f"{chat.name}:{channel}")
    assert waiting.reply_to == f"{chat.name}:{channel}"
    thread = chat.opened_by(world.reply(channel, "Which colour"))
    chat.say(thread, "red")
    assert world.reply(channel, "Tool said: red").thread == thread
    chat.say(thread, "count", mention=not chat.hears_chatter)
    world.reply(thread, "Messages: 2.")


@once
def test_a_refused_task_is_reported_at_its_destination(world, chat):
    world.client.submit("echo", agent="nobody", reply_to=f"{chat.name}:{(channel := chat.channel('open'))}")
    assert "unknown_agent" in world.reply(channel).text


@once
def test_a_post_goes_out_once_for_its_key_and_no_old_result_does(world, chat):
    to = f"{chat.name}:{world.early}"
    assert [world.client.post(to, f"Note {key}.", key) for key in "aab"] == [True, False, True]
    world.reply(world.early, "Note b.")
    assert world.texts(world.early) == ["Note a.", "Note b."]
    for destination, text, problem in [
        ("nowhere:C1", "x", "No bridge"),
        ("C1", "x", "not a destination"),
        (to, " ", "text"),
    ]:
        with pytest.raises(UsageError, match=problem):
            world.client.post(destination, text, "c")


@once
def test_it_posts_only_where_it_was_spoken_to_or_may(world, chat):
    channel = chat.channel()
    world.reply(chat.say(channel, "echo", chat.stranger), "not allowed")
    result = world.client.run("echo unasked", 60, agent="helper", reply_to=f"{chat.name}:{channel}")
    (lost,) = wait_for(lambda: world.client.show(result.run_id).undelivered)
    assert "post_to" in lost.error
    world.reply(chat.say(channel, "echo asked"), "Echo: asked")
    world.client.post(f"{chat.name}:{channel}", "Now it may.", "key")
    world.reply(channel, "Now it may.")
    assert "Echo: unasked" not in world.texts(channel)


@once
def test_a_conversation_is_handed_to_another_channel(world, chat):
    thread, channel = chat.say(chat.channel(), "echo portable"), chat.channel("open")
    world.reply(thread)
    chat.say(thread, f"/handoff {chat.name}:{channel}")
    there = chat.opened_by(world.reply(channel, "Echo: portable"))
    chat.say(there, "count")
    world.reply(there, "Messages: 2.")
    chat.say(thread, f"/handoff {chat.name}:{chat.channel()}")
    assert "post_to" in world.reply(thread, "was not handed over").text


@once
def test_a_task_from_elsewhere_does_not_take_over_a_conversation(world, chat):
    thread = chat.say(chat.channel(), "ask mine")
    world.reply(thread, "Which colour, mine?")
    other = world.client.run("echo intruding", 60, agent="helper", reply_to=f"{chat.name}:{thread}")
    world.reply(thread, "Echo: intruding")
    chat.say(thread, "count my-private-answer")
    assert "Tool said: count my-private-answer" in world.reply(thread, ": count my-private").text
    assert "not part of this conversation" in world.reply(thread, other.run_id).text


def test_an_attached_file_reaches_the_model_and_one_too_large_is_named(world, chat):
    needs(chat.takes_files)
    files = [("notes.txt", b"the-notes-inside"), ("huge.bin", bytes((20 << 20) + 1))]
    thread = chat.say(chat.channel(), "echo with files", files=files)
    world.reply(thread, "Echo: with files")
    assert "20 MiB" in world.reply(thread, "huge.bin").text
    assert any("the-notes-inside" in str(request.body) for request in world.model.requests)


def test_the_agent_attaches_files_of_its_workspace_and_no_others(world, chat):
    needs(chat.sends_files)
    thread = chat.say(chat.channel(), "write report.csv ../../helper/headrace.toml")
    world.reply(thread, "headrace.toml cannot be attached")
    answer, attached, _ = chat.posted(thread)
    assert answer.text.endswith("See this. See this.")
    assert attached.file == ("report.csv", b"a,b\n")
    assert "(attach:PATH)" in str(world.model.requests[-1].body)


def test_killed_just_after_it_acknowledged_it_still_answers_and_knows_the_event_again(world, chat):
    thread = chat.say(chat.channel(), "hold through a kill")
    world.kill_bridge()
    world.released.add("through a kill")
    world.start_bridge()
    chat.repeat()
    world.reply(thread, "Tool said")
    world.settle(thread)
    assert len(world.texts(thread)) == len(world.tasks(world.run_of("hold through a kill"))) == 2


def test_killed_in_the_middle_of_a_reply_another_replica_completes_it(world, chat):
    channel = chat.channel()
    chat.faults[channel] += [Fault.NONE, Fault.UNANSWERED]
    thread = chat.say(channel, "long")
    wait_for(lambda: len(chat.posted(thread)) == 2)
    first = world.bridge
    world.start_bridge()
    assert len(chat.posted(thread)) == 2
    first.send_signal(signal.SIGKILL)
    assert_whole(world, thread)


@once
def test_results_keep_their_order_when_a_replica_dies_with_some_of_them(world, chat):
    channel, first = chat.channel("open"), world.bridge
    world.start_bridge()
    first.send_signal(signal.SIGSTOP)  # The server goes on delivering to it.
    for number in range(6):
        world.client.run(f"echo {number}", 60, agent="helper", reply_to=f"{chat.name}:{channel}")
    first.kill()
    wait_for(lambda: len(chat.posted(channel)) == 6)
    assert world.texts(channel) == [f"Echo: {number}" for number in range(6)]


@once
def test_a_missing_secret_stops_it_at_the_start(world, chat):
    env = world.cli._options()["env"] | {chat.required: ""}
    assert chat.required in world.cli("actor", chat.name, "--agent", world.agent, status=3, env=env).stderr
