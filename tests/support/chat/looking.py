"""What a bridge has posted, submitted and found."""

import asyncio
import os
from unittest.mock import patch

from headrace.bridges.hosting import module_of
from headrace.messages.config import Config
from headrace.messages.entries import Submitted
from tests.support.waiting import bodies, wait_for


def reply(double, where, text):
    return wait_for(lambda: next((post for post in double.posted(where) if text in post.text), None))


def tasks_of(stack, text):
    (run,) = [run for run in stack.client.runs() if run.text == text]
    return bodies(stack.client, run.run_id, Submitted)


def checked(double, **env):
    """What `doctor` says of the bridge."""
    with patch.dict(os.environ, double.env | env):
        return asyncio.run(module_of(double.name).check(Config()))
