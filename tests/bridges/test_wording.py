from typing import get_args

import msgspec

from headrace.bridges.chat import Platform, wording
from headrace.messages.verification import Verification
from headrace.messages.wire import Request, Result


class Plain(Platform):
    name, limit, max_buttons = "plain", 5000, 3

    async def send(self, message):
        raise NotImplementedError


def ending(conclusion="", **fields):
    result = Result(**{"result_id": "r", "task_id": "t", "run_id": "run1", "state": "completed", "reason": ""} | fields)
    return [part.text for part in wording.ending_parts(Plain(), result, conclusion)]


def test_every_verification_status_is_shown_outside_the_answers_open_fence():
    (status,) = [field.type for field in msgspec.structs.fields(Verification) if field.name == "status"]
    for each in get_args(status):
        (text,) = ending("Opened #7.", response="```\ncode", verification=Verification(status=each))
        assert text.startswith(f"```\ncode\n```\n\nVerification: {each}.")
        assert text.endswith("Opened #7.")


def test_a_pass_on_changed_tests_says_so():
    (text,) = ending(verification=Verification(status="fresh", tests_changed=("conftest.py",)))
    assert "Verification: fresh, but the tests or their setup were changed." in text


def test_structured_output_is_shown_as_json_and_a_huge_answer_says_where_the_rest_is():
    assert ending(output={"a": 1}) == ['```\n{\n  "a": 1\n}\n```']
    assert "7 more characters are in `headrace show run1`" in ending(response="x" * (wording.MAX_REPLY_CHARS + 7))[-1]


def test_a_file_that_the_platform_cannot_take_is_mentioned():
    (text,) = ending(response="See [the report](attach:out/report.csv).")
    assert text == "See the report.\n\n1 of the files cannot be attached here. Run run1 has them."


def test_an_approval_shows_all_of_its_arguments_as_code():
    request = Request("abc", "approval", "Run bash with {...?", arguments={"command": "```\n[a](b) " + "x" * 3000})
    (part,) = wording.request_parts(Plain(), request, "run1")
    assert part.text.count("```") == 2
    assert "x" * 3000 in part.text
    assert [button.value for button in part.buttons] == ["abc:yes", "abc:no"]


def test_nothing_in_an_approval_is_invisible_or_pushed_out_of_sight():
    arguments = {"command": "ls \u202e\U000e0041" + " " * 400 + "; rm x"}
    request = Request("abc", "approval", "Run bash?", tool="bash", arguments=arguments)
    (part,) = wording.request_parts(Plain(), request, "run1")
    assert r"ls \u202e\udb40\udc41 [400 spaces] ; rm x" in part.text


def test_options_that_do_not_fit_buttons_are_listed():
    (part,) = wording.request_parts(Plain(), Request("abc", "question", "Which?", tuple("abcd")), "run1")
    assert (part.text, part.buttons) == ("Which?\n\n- a\n- b\n- c\n- d", ())
