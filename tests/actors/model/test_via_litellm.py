import json
import os
import subprocess
import sys

import pytest

from headrace.actors.model import tables, via_litellm


def test_litellm_is_loaded_only_when_needed_and_stays_offline_and_quiet(tmp_path, pytestconfig):
    (tmp_path / ".env").write_text("FROM_DOTENV=1\n")
    env = {name: value for name, value in os.environ.items() if not name.startswith("LITELLM_")}
    # With `-c` there is no main file, so python-dotenv would look in the working folder.
    program = "from tests.actors.model.watched_process import run; run()"
    done = subprocess.run(
        [sys.executable, "-c", program, tmp_path / "data"],
        cwd=tmp_path,
        env=env | {"PYTHONPATH": str(pytestconfig.rootpath)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout) == {
        "direct_cost": pytest.approx(0.004),
        "loaded_without_need": False,
        "loaded_before_work": True,
        "imported_on": "headrace-litellm",
        "responses": ["Claude.", "Uncounted."],
        "outside": [],
        "read_dotenv": False,
    }


@pytest.mark.asyncio
async def test_every_provider_with_a_chat_model_is_known_without_the_import():
    await via_litellm.load()
    litellm = sys.modules["litellm"]
    listed = {row.get("litellm_provider") for row in litellm.model_cost.values() if row.get("mode") == "chat"}
    providers = {getattr(provider, "value", provider) for provider in litellm.provider_list}
    assert (providers & listed) - tables.provider_names() == set()
