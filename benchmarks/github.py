"""From a mention on GitHub to the reply, against the tests' double: `python -m benchmarks.github`."""

import random
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.chat.github import GitHubDouble
from tests.support.chat.world import start_world
from tests.support.waiting import wait_for

_TURNS = {
    "clone and answer": "echo hello",
    "open a pull request": "shell echo a >> 0/0",
    "update it": "shell echo b >> 0/0",
}


def main() -> None:
    settings, letters = '[verification]\ntest = ["true"]\nafter_edit = "on"', random.Random(0)
    with TemporaryDirectory() as folder, start_world(github := GitHubDouble(), Path(folder), settings) as world:
        for count in (10, 10, 5000):
            files = {f"{n % 100}/{n}": letters.randbytes(2000).hex() for n in range(count)}
            github.git.commit(repository := github.channel(), files)
            thread = github.issue(repository)
            for number, (name, text) in enumerate(_TURNS.items()):
                began = time.monotonic()
                github.say(thread, text)
                acknowledged = time.monotonic() - began
                wait_for(lambda thread=thread, number=number: world.texts(thread)[number:], 120)
                print(f"{count:5} files, {name:20} ack {acknowledged:.3f} s, reply {time.monotonic() - began:.2f} s")
            assert "exactly the files" in github.pulls(repository)[0]["body"]


if __name__ == "__main__":
    main()
