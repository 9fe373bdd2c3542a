from types import SimpleNamespace

import pytest

from headrace.bridges.http.schedules import check_tokens
from headrace.errors import SetupError
from headrace.messages.schedules import Schedule


def test_a_missing_trigger_token_stops_the_start_and_says_what_to_do(monkeypatch):
    monkeypatch.delenv("CI_TOKEN", raising=False)
    config = SimpleNamespace(schedules=[Schedule("build", prompt="Look.", trigger_token_env="CI_TOKEN")])
    with pytest.raises(SetupError, match=r"build needs a token .* CI_TOKEN.*\.env.*--without http"):
        check_tokens(config)
    monkeypatch.setenv("CI_TOKEN", "x" * 16)
    check_tokens(config)
