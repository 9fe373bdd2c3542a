"""What a bridge has posted, submitted and found."""

from headrace.messages.entries import Submitted
from tests.support.waiting import bodies, wait_for


def reply(double, where, text):
    return wait_for(lambda: next((post for post in double.posted(where) if text in post.text), None))


def tasks_of(stack, text):
    (run,) = [run for run in stack.client.runs() if run.text == text]
    return bodies(stack.client, run.run_id, Submitted)


def finding(cli, agent, check):
    """With no key for a model, `doctor` ends with 3."""
    (found,) = [each for each in cli.json("doctor", "--agent", agent, status=3) if each["check"] == check]
    return found["ok"], found["detail"]
