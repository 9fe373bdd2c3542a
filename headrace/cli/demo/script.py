"""What stands in for a model when no key is set. It goes by the tools' real results."""

from headrace.run.workers import UNKNOWN
from headrace.testing import Reply, Request, call

_TESTS = call("bash", command="python3 -m unittest")
_FIX = call(
    "edit_file",
    path="bills.py",
    old="    share = cents // people\n    return [share] * people\n",
    new="    share, rest = divmod(cents, people)\n    return [share + 1] * rest + [share] * (people - rest)\n",
)


def _say(text: str) -> Reply:
    return Reply(text, word_secs=0.02)


def reply(request: Request) -> Reply:
    results = request.texts("tool")
    if results and results[-1].startswith(UNKNOWN):
        return _say("That command's outcome is unknown. Running tests is harmless, so I will run them again.") + _TESTS
    steps = [
        _say("I will run the tests first.") + _TESTS,
        _say("One cent goes missing. Let me read the code.") + call("read_file", path="bills.py"),
        _say("The remainder of the division is dropped. I will hand it out, a cent each.") + _FIX,
        _say("Now the tests again.") + _TESTS,
    ]
    done = sum(not result.startswith(UNKNOWN) for result in results)
    if done < len(steps):
        return steps[done]
    if "\nOK" in results[-1]:
        return _say("`split` dropped the remainder of its division. It now hands those cents out, and the tests pass.")
    return _say("The tests still fail.")
