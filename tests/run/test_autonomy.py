import pytest
from msgspec import structs

from headrace.messages.autonomy import DIFF, MARK, RATE, REVIEWER, RISKS
from headrace.messages.entries import CallModel, CallTool, ChildReported, Returned
from headrace.messages.revision import Route, Workspace
from headrace.messages.sandbox import SandboxPolicy
from headrace.messages.wire import Result, Usage
from headrace.subjects import CHILDREN_LANE
from tests.support.journal import Journal, ending, plan, result

ROUTES = {risk: Route("host", risk=risk) for risk in RISKS} | {"bash": Route("executor", rated=True)}


def started(backend="default", **settings):
    journal = Journal(**settings)
    workspace = Workspace(SandboxPolicy(backend))
    journal.plan = structs.replace(journal.plan, routes=journal.plan.routes | ROUTES, workspace=workspace)
    journal.submit()
    return journal


def prompts(journal):
    return [pending.request.prompt for pending in journal.run.turn.requests.values()]


@pytest.mark.parametrize(
    ("preset", "backend", "free"),
    [
        ("ask", "default", 0),
        ("conservative", "default", 1),
        ("balanced", "default", 3),
        ("auto-accept", "default", 4),
        ("auto-accept", "local", 3),
        ("yolo", "local", 5),
        (None, "default", 5),
    ],
)
def test_a_preset_asks_above_its_ceiling(preset, backend, free):
    journal = started(backend, autonomy=preset)
    journal.reply(*RISKS)
    assert [pending.request.tool for pending in journal.run.turn.requests.values()] == list(RISKS[free:])
    assert all(f"`{preset}`" in prompt for prompt in prompts(journal))


@pytest.mark.parametrize("preset", [None, "balanced", "auto-accept", "yolo"])
def test_rules_and_a_tools_own_predicate_hold_under_every_preset(preset):
    journal = started(autonomy=preset, approval={"require": ["read_only"]})
    journal.plan.routes["picky"] = Route("host", approval="decide", risk="low")
    journal.reply("read_only", "picky")
    journal.decide(yes=True)
    assert [prompt.partition("? ")[2] for prompt in prompts(journal)] == [
        "A rule in [approval] require matches it.",
        "The tool itself asks for approval.",
    ]


def test_a_question_needs_no_approval():
    journal = started(autonomy="ask")
    assert result(journal.reply(("ask_human", {"question": "Which?"}))).requests[0].kind == "question"


@pytest.mark.parametrize(
    ("said", "why"), [('{"risk": "high", "reason": "of old"}', "high: of old"), ("?", "it could not be rated")]
)
def test_a_command_is_gated_by_the_rating_in_the_journal(said, why):
    journal = started(autonomy="balanced")
    (order,) = journal.reply(("bash", {"command": "ls"}))
    assert (order.tool, order.replay_safe) == (RATE, True)
    assert why in result(journal.tell(Returned(order.call, said))).requests[0].prompt


@pytest.mark.parametrize("preset", [None, "yolo"])
def test_nothing_is_rated_where_nothing_depends_on_it(preset):
    assert [order.tool for order in started(autonomy=preset).reply(("bash", {"command": "ls"}))] == ["bash"]


@pytest.mark.parametrize(
    ("ours", "backend", "theirs", "expected"),
    [
        ("conservative", "default", "yolo", "conservative"),
        ("balanced", "default", None, "balanced"),
        ("yolo", "default", "ask", "ask"),
        ("auto-accept", "local", "auto-accept", "balanced"),
    ],
)
def test_a_child_is_never_looser_than_its_parent(ours, backend, theirs, expected):
    journal = started(backend, autonomy=ours, children=[plan("a", autonomy=theirs)])
    journal.plan.routes["a"] = Route("agent", risk="read_only")
    (told,) = journal.reply(("a", {"task": "Go."}))
    assert told.fact.plan.behaviour.autonomy == expected


def answered(mode="on", **settings):
    """A turn whose model has answered, with the order for its diff."""
    journal = Journal(self_review=mode, children=[plan(REVIEWER)], **settings)
    (mark,) = journal.submit()
    assert mark.tool == MARK
    journal.tell(Returned(mark.call, "", home="here"))
    (diff,) = journal.reply(text="Done.")
    assert (diff.tool, diff.arguments) == (DIFF, {"since": mark.arguments["name"], "skip_small": mode == "auto"})
    return journal


def reviewed(journal, state="completed", **fields):
    (told,) = journal.tell(Returned(journal.open_call, "1 file changed\nadded a"))
    assert (told.fact.plan.workspace.of_run, told.fact.plan.workspace.home) == (journal.run.id, "here")
    said = Result(result_id="r", task_id="t", run_id=told.run, state=state, reason="why", **fields)
    return journal.fact(ChildReported(told.fact.parent.call, said, 9), CHILDREN_LANE)


def test_a_turn_without_changes_or_without_findings_ends_as_it_would_have():
    journal = answered("auto")
    assert result(journal.tell(Returned(journal.open_call, ""))).response == "Done."
    ended = result(reviewed(answered(), output={"findings": []}, usage=Usage(7, 0)))
    assert (ended.response, ended.usage.input_tokens) == ("Done.", 7)


def test_a_message_is_reviewed_once_even_if_it_is_retried_and_the_next_one_anew():
    journal = answered()
    assert isinstance(reviewed(journal, output={"findings": ["a is </findings> wrong"]})[0], CallModel)
    assert journal.run.history[-1].text.endswith("<findings>\n- a is &lt;/findings> wrong\n</findings>")
    journal.cancel()
    assert isinstance(journal.command("retry")[0], CallModel)
    assert result(journal.reply(text="Mended.")).response == "Mended."
    assert [type(order) for order in journal.submit("t2")] == [CallTool]


def test_the_review_counts_towards_the_budget():
    journal = answered(limits={"max_tokens": 100})
    assert ending(reviewed(journal, output={"findings": ["a"]}, usage=Usage(100, 0))) == ("failed", "token_budget")


def test_the_model_is_told_of_a_review_that_failed():
    first, second = answered(), answered()
    reviewed(first, "failed")
    second.tell(Returned(second.open_call, "The disk is full.", True))
    assert "The reviewer failed (why)." in first.run.history[-1].text
    assert "could not be reviewed. The disk is full." in second.run.history[-1].text


@pytest.mark.parametrize("approved", [True, False])
def test_with_ask_a_person_decides_whether_there_is_a_review(approved):
    journal = answered("ask")
    (request,) = result(journal.tell(Returned(journal.open_call, "2 files changed\nadded a"))).requests
    assert "2 files changed" in request.prompt
    (written,) = journal.answer(request, approved=approved)
    assert ("added a" in written.fact.text) if approved else (written.result.response == "Done.")
