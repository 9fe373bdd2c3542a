from headrace.testing import call

TOOLS = '''
import headrace

@headrace.tool
def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b
'''


def test_a_python_tool_answers_the_model(headrace_stack, make_agent):
    agent = make_agent({"tools/maths.py": TOOLS})
    stack = headrace_stack([call("add", a=2), "three"], agent, kinds=["supervisor", "model", "host"])
    result = stack.client.run("Add.")
    assert (result.state, result.response) == ("completed", "three")
    assert stack.model.requests[-1].texts("tool") == ["3"]
