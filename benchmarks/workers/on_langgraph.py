# mypy: disable-error-code="import-not-found, misc"
"""LangGraph: its standard agent on SQLite, with each checkpoint written before the next step starts."""

import os
import uuid
from collections.abc import Sequence
from itertools import chain
from typing import Annotated, Any

import uvloop
from langchain.agents import AgentState, create_agent
from langchain_core.messages import AnyMessage, HumanMessage
from langchain_openai import ChatOpenAI
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from benchmarks import task
from benchmarks.workers.batches import take_batches

_MAX_GRAPH_STEPS = 100_000


def extended(history: list[AnyMessage], writes: Sequence[list[AnyMessage]]) -> list[AnyMessage]:
    return list(chain(history, *writes))


class State(AgentState[Any]):
    """With the delta channel a checkpoint holds the new messages. Without it, each holds the whole conversation."""

    messages: Annotated[list[AnyMessage], DeltaChannel(extended)]


async def main() -> None:
    async with AsyncSqliteSaver.from_conn_string(f"{os.environ['BENCH_DATA']}/checkpoints.sqlite") as saver:
        graph: Any = create_agent(
            ChatOpenAI(model=task.MODEL, use_responses_api=False),
            [task.fetch],
            system_prompt=task.INSTRUCTIONS,
            state_schema=State,
            checkpointer=saver,
        )

        async def run(prompt: str) -> str:
            config = {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": _MAX_GRAPH_STEPS}
            state = await graph.ainvoke({"messages": [HumanMessage(prompt)]}, config, durability="sync")
            return str(state["messages"][-1].content)

        await take_batches(run)


if __name__ == "__main__":
    uvloop.run(main())
