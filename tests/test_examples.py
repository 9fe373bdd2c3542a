import json
import runpy
from datetime import date
from pathlib import Path

from headrace.testing import call
from tests.support.hosting import NO_SANDBOX

EXAMPLES = Path(__file__).parent.parent / "examples"


def test_support_refunds_small_amounts_and_waits_for_a_manager_on_large_ones(headrace_stack):
    script = [
        call("refund", order_id="A-1", amount=12) + call("refund", order_id="A-2", amount=140),
        call("find_order", order_id="A-2") + call("refund", order_id="A-1", amount=1),
        "Both are refunded.",
    ]
    stack = headrace_stack(script, EXAMPLES / "support", kinds=NO_SANDBOX)
    waiting = stack.client.run("My tea was damp, and my teapot never came.", 60, principal="customer")
    assert [request.arguments for request in waiting.requests] == [{"order_id": "A-2", "amount": 140}]
    result = stack.client.wait(stack.client.approve(waiting.run_id, principal="manager"), 60)
    assert (result.state, result.response) == ("completed", "Both are refunded.")
    small, large, order, too_much = stack.model.requests[-1].texts("tool")
    assert (small, large) == ("Refunded $12 for A-1.", "Refunded $140 for A-2.")
    assert json.loads(order)["refunded"] == 140
    assert "more than the customer paid" in too_much


def test_research_hands_its_questions_to_readers_with_their_own_files(headrace_stack):
    def script(request):
        system, results = request.texts("system")[0], request.texts("tool")
        if "in your workspace" in system:
            return results[0] if results else call("read_file", path=f"{request.texts('user')[0]}.md")
        if "You get a draft" in system:
            return "There is none."
        steps = [call("reader", task="march") + call("reader", task="june"), call("critic", task="A draft.")]
        return steps[request.step] if request.step < len(steps) else " ".join(results)

    result = headrace_stack(script, EXAMPLES / "research").client.run("What broke this year?", 60)
    for part in ("gateway expired", "dropped an index", "There is none."):
        assert part in result.response


def test_extraction_gives_a_typed_invoice_whose_sums_hold(headrace_stack):
    invoice = {"seller": "Leaf & Co", "issued": "2026-03-04", "lines": [{"item": "sencha", "cents": 1200}]}
    script = [json.dumps(invoice | more) for more in ({}, {"total_cents": 12}, {"total_cents": 1200})]
    stack = headrace_stack(script, EXAMPLES / "extraction", kinds=NO_SANDBOX)
    kind = runpy.run_path(str(EXAMPLES / "extraction" / "agent.py"))["Invoice"]
    output = stack.client.wait(stack.client.submit("Leaf & Co, 4 March 2026: sencha 12.00"), 60, output=kind).output
    assert (output.issued, output.lines[0].cents, output.total_cents) == (date(2026, 3, 4), 1200, 1200)
    shape, sums = stack.model.requests[-1].texts("user")[-2:]
    assert "total_cents" in shape
    assert "add up to 1200" in sums
