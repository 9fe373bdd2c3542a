"""For pytest: `pytest_plugins = ["headrace.testing.fixtures"]`."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import pytest

from headrace.testing.stack import Stack, start_stack


@pytest.fixture
def headrace_stack() -> Iterator[Callable[..., Stack]]:
    """Call it like `start_stack`. What it starts is stopped when the test ends."""
    with ExitStack() as started:

        def start(*arguments: Any, **options: Any) -> Stack:
            return started.enter_context(start_stack(*arguments, **options))

        yield start
