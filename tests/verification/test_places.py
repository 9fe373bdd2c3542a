"""Evidence when a run's files go to another executor, or to a fork."""

import json

import pytest

from headrace.actors import KINDS
from headrace.messages.config import Pools
from headrace.testing import ScriptedModel
from tests.support.hosting import hosted
from tests.verification.conftest import CHECK, GIT, PROJECT, obey

CONFIG = f'[verification]\ntest = ["{CHECK}"]\nafter_edit = "on"\n'


@pytest.mark.asyncio
async def test_the_same_files_have_the_same_identity_in_a_fork_and_on_another_executor(server, make_agent, tmp_path):
    async def turn(run, *steps):
        result = await client.run(json.dumps(steps), run_id=run)
        return result.run_id, result.verification

    with ScriptedModel(obey) as model:
        agent = make_agent({"headrace.toml": CONFIG})
        async with hosted(server.url, model, agent, KINDS, data=tmp_path / "first") as client:
            run, first = await turn(None, PROJECT + GIT)
            fork = await client.fork(run)
            _, forked = await turn(fork, CHECK)
            _, broken = await turn(fork, "echo bad > app.py")

            agent = make_agent({"headrace.toml": f'{CONFIG}[pools]\nexecutor = "other"'})
            options = {"data": tmp_path / "other", "pools": Pools(executor="other")}
            async with hosted(server.url, model, agent, ["executor"], **options):
                _, moved = await turn(run, CHECK)

    assert [each.status for each in (first, forked, broken, moved)] == ["fresh", "fresh", "failed", "fresh"]
    for later in (forked, moved):
        assert (later.files, later.tests_changed, later.edited) == (first.files, (), False)
        assert later.checks[0].binding.differences(first.checks[0].binding) == ("roots",)
