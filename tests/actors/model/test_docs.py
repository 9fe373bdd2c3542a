import re
import tomllib
from typing import get_args

import msgspec

from headrace.actors.model import check_model, providers
from headrace.actors.model.errors import Reason
from headrace.messages.config import Config
from headrace.messages.models import Endpoint


def test_the_page_lists_every_reason_key_and_default(pytestconfig):
    page = (pytestconfig.rootpath / "docs/models.md").read_text()
    defaults = [f"{provider}/{name}" for provider, name in providers.DEFAULT_MODELS.items()]
    assert [
        name for name in (*get_args(Reason), *Endpoint.__struct_fields__, *defaults) if f"`{name}`" not in page
    ] == []


def test_the_pages_endpoint_works(pytestconfig, monkeypatch):
    monkeypatch.setenv("OFFICE_API_KEY", "key")
    [example] = re.findall(r"```toml\n(.*?)```", (pytestconfig.rootpath / "docs/models.md").read_text(), re.S)
    assert check_model(msgspec.convert(tomllib.loads(example), Config)) == "openai/qwen3-coder"
