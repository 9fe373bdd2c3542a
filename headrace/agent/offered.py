"""The built-in tools that an agent's settings give it."""

from headrace.agent import builtin
from headrace.agent.code_execution import RUN_PYTHON
from headrace.agent.memory import REMEMBER
from headrace.agent.web_search import WEB_SEARCH
from headrace.messages.config import Config
from headrace.messages.revision import ToolSpec


def built_in_specs(config: Config, *, skills: bool) -> list[ToolSpec]:
    specs = builtin.sandbox_tool_specs()
    specs += builtin.human_tool_specs() if config.human_input else ()
    specs += builtin.skill_tool_specs() if skills else ()
    specs += [REMEMBER] if config.memory != "off" else ()
    specs += [RUN_PYTHON] if config.code_execution == "sandbox" else ()
    specs += [WEB_SEARCH] if config.web_search.provider else ()
    return specs
