"""A worker's side of the harness: a `Batch` comes on standard input, and an `Outcome` goes out, a JSON line each."""

import asyncio
import json
import sys
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

Agent = Callable[[str], Awaitable[str]]
"""Takes a prompt through a new run, and returns the answer."""


class Batch(NamedTuple):
    prompt: str
    runs: int
    at_once: int


class Outcome(NamedTuple):
    secs: float
    run_secs: list[float]
    answers: list[str]


async def take_batches(agent: Agent) -> None:
    """Returns when standard input is closed."""
    while line := await asyncio.to_thread(sys.stdin.readline):
        print(json.dumps(await _run(agent, Batch(*json.loads(line)))), flush=True)


async def _run(agent: Agent, batch: Batch) -> Outcome:
    waiting = iter(range(batch.runs))
    run_secs: list[float] = []
    answers: list[str] = []

    async def one_after_another() -> None:
        for _ in waiting:
            began = time.perf_counter()
            answers.append(await agent(batch.prompt))
            run_secs.append(time.perf_counter() - began)

    began = time.perf_counter()
    async with asyncio.TaskGroup() as group:
        for _ in range(batch.at_once):
            group.create_task(one_after_another())
    return Outcome(time.perf_counter() - began, run_secs, answers)
