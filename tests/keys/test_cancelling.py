"""`headrace cancel` on a key that may not write the result."""

import asyncio

import pytest

from headrace.actors import Options, serve
from headrace.agent.folder import load_agent
from headrace.testing import call
from tests.support.hosting import NO_SANDBOX
from tests.support.keys import KeyedServer

PIPELINE = {
    "headrace.toml": 'pipeline = ["stage"]',
    "agents/stage/instructions.md": "Ask.",
    "agents/stage/headrace.toml": 'description = "Asks."',
}


@pytest.mark.asyncio
@pytest.mark.parametrize("files", [{}, PIPELINE], ids=["alone", "with a child"])
async def test_an_operator_is_told_of_a_cancel_that_no_supervisor_has_reported(files, cli, model, make_agent, tmp_path):
    model.script = [call("ask_human", question="Well?")]
    agent = load_agent(make_agent(files), model=model.endpoint)
    with KeyedServer(tmp_path) as keyed:
        await asyncio.to_thread(keyed.provision)
        async with keyed.client("up") as up, serve(up.connection, Options(agent=agent, drain_secs=0), NO_SANDBOX):
            await agent.publish(up.deployment)
            waiting = await up.run("Ask.", 30)
        cli.env |= keyed.env("operator")
        assert cli.json("cancel", waiting.run_id)["task_ids"] == [waiting.task_id]
