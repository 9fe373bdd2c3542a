import re
from pathlib import Path

import pytest

from headrace import Agent
from headrace.agent.folder import load_agent

DOCS = Path(__file__).parents[2] / "docs"
PAGES = ("agents", "tools", "callbacks", "composition")
EXAMPLES = [
    code for page in PAGES for code in re.findall(r"(?s)```python\n(.*?)```", (DOCS / f"{page}.md").read_text())
]


@pytest.mark.parametrize("code", EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_loads(make_agent, code):
    folder = make_agent({"agent.py": code} if "agent = " in code else {"tools/t.py": f"import headrace\n{code}"})
    if "instructions=" in code:
        (folder / "instructions.md").unlink()
    assert load_agent(folder).revision.code


def test_every_option_is_on_the_agents_page():
    page = (DOCS / "agents.md").read_text()
    assert [name for name in Agent.__struct_fields__ if not re.search(rf"`\[?{name}\b", page)] == ["given"]
