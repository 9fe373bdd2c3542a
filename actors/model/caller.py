"""One model call, from a run's history to a whole reply."""

from typing import Protocol

from headrace.actors.model import via_litellm
from headrace.actors.model.direct import Direct
from headrace.actors.model.errors import ModelError
from headrace.actors.model.prompt import History, Prompts
from headrace.actors.model.reply import Accumulator
from headrace.actors.model.retries import with_retries
from headrace.actors.model.target import resolve
from headrace.messages.config import Config
from headrace.messages.entries import Failed, Replied, Submitted
from headrace.messages.revision import Revision


class Watcher(Protocol):
    def write(self, text: str) -> None: ...
    def restart(self) -> None: ...


class Caller:
    def __init__(self) -> None:
        self._direct = Direct()
        self._prompts = Prompts()

    async def aclose(self) -> None:
        await self._direct.close()

    async def prepare(self, config: Config) -> None:
        """Load now what this agent's first call would wait for."""
        if not resolve(config).direct:
            await via_litellm.load()

    async def ask(
        self, run: str, call: str, revision: Revision, task: Submitted, history: History, live: Watcher
    ) -> Replied | Failed:
        async def attempt() -> Replied:
            live.restart()
            reply = Accumulator(target, live.write)
            await (self._direct.stream if target.direct else via_litellm.stream)(target, prompt, reply)
            return reply.whole(call)

        try:
            target = resolve(revision.config)
            prompt = self._prompts.take(run, revision, task, target, history)
            replied = await with_retries(target, attempt)
        except ModelError as error:
            return Failed(call, error.reason, str(error))
        if replied.tool_calls:
            self._prompts.keep(run, prompt)
        return replied
