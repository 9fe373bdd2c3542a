"""One model call, from a run's history to a whole reply."""

import asyncio
import logging
from dataclasses import dataclass
from typing import Protocol

from msgspec.structs import replace

from headrace import subjects
from headrace.actors.model import via_litellm
from headrace.actors.model.direct import Direct
from headrace.actors.model.errors import ModelError, Reason
from headrace.actors.model.prompt import SIGNED_OVER, Prompt, Prompts, Subject
from headrace.actors.model.reply import Accumulator
from headrace.actors.model.request import Request, checked_options, offered_tools, settings_for
from headrace.actors.model.retries import with_retries
from headrace.actors.model.summary import summary_request
from headrace.actors.model.target import Target, provider_of, resolve
from headrace.messages.config import Config
from headrace.messages.entries import CallModel, Failed, Replied
from headrace.messages.output import parse_output
from headrace.messages.revision import Revision
from headrace.run.state import Run, Turn
from headrace.store.deployment import Deployment

log = logging.getLogger("headrace")

_FALLS_BACK: tuple[Reason, ...] = (
    "model_unavailable",
    "rate_limited",
    "quota_exceeded",
    "missing_credentials",
    "invalid_credentials",
    "unknown_model",
)
_SMALL_BYTES = 8192
"""A prompt of this size is not worth a look at the table."""


class Watcher(Protocol):
    def write(self, text: str) -> None: ...
    def restart(self) -> None: ...


@dataclass(frozen=True, slots=True)
class Question:
    order: CallModel
    run: Run
    turn: Turn
    revision: Revision
    live: Watcher


class Caller:
    def __init__(self, deployment: Deployment) -> None:
        self._direct = Direct()
        self._prompts = Prompts()
        self._deployment = deployment

    async def aclose(self) -> None:
        await self._direct.close()

    async def prepare(self, config: Config, model: str | None) -> None:
        """Load now what the first call of this model would wait for."""
        if not resolve(config, model).direct:
            await via_litellm.load()

    async def ask(self, question: Question) -> Replied | Failed:
        try:
            return await self._ask_in_order(question)
        except ModelError as error:
            return Failed(question.order.call, error.reason, str(error))

    async def _ask_in_order(self, question: Question) -> Replied:
        config = question.revision.config
        errors: list[ModelError] = []
        for model in dict.fromkeys((question.order.model or config.model, *config.fallback_models)):
            if errors:
                log.warning("%s Asking %s instead.", errors[-1], model)
            try:
                target = resolve(config, model)
                return await (self._summarise if question.order.summarise else self._step)(question, target)
            except ModelError as error:
                if error.reason == "context_overflow" or not (errors or error.reason in _FALLS_BACK):
                    raise
                errors.append(error)
        raise ModelError(errors[0].reason, " A fallback failed too: ".join(map(str, errors)))

    async def _summarise(self, question: Question, target: Target) -> Replied:
        order, overflowed = question.order, question.turn.task.command != "compact"
        items = question.run.history[: order.summarise]
        request = summary_request(items, target.context_tokens, order.attempt, overflowed=overflowed)
        replied = await self._send(question, target, request)
        return replace(replied, text="" if replied.finish == "filtered" else replied.text, provider_data=None)

    async def _step(self, question: Question, target: Target) -> Replied:
        run, turn, config = question.run, question.turn, question.revision.config
        generation = turn.generation.overridden(question.order.generation)
        subject = Subject(run, turn, question.revision, offered_tools(turn.plan, generation))
        settings, options = settings_for(target, generation, subject.tools), checked_options(generation)
        if options and target.provider != provider_of(config, question.order.model):
            options = {}  # They mean nothing to a fallback at another provider, which would refuse them.

        async def send(prompt: Prompt) -> Replied:
            await prompt.extend(run.history, self._fetch)
            _check_fit(prompt, target)
            request = Request(prompt.messages, prompt.tools, settings, options, prompt.stable_chars, prompt.cache_ends)
            return await self._send(question, target, request)

        prompt = self._prompts.take(subject, target)
        try:
            replied = await send(prompt)
        except ModelError as error:
            # Or else one image that the model cannot read would fail every later turn.
            if not (error.reason == "model_refused" and prompt.has_earlier_media):
                raise
            replied = await send(prompt := Prompt(subject, target, earlier_media=False))
        if replied.provider_data and "thinking_blocks" in replied.provider_data:
            replied.provider_data[SIGNED_OVER] = prompt.fingerprint()
        if replied.tool_calls:
            self._prompts.keep(run.id, prompt)
        elif (schema := turn.output_schema) is not None:
            output, problem = await asyncio.to_thread(parse_output, replied.text, schema)
            return replace(replied, output=output, output_error=problem)
        return replied

    async def _fetch(self, blob: str) -> bytes:
        return await self._deployment.blobs.get(subjects.BODIES, blob)

    async def _send(self, question: Question, target: Target, request: Request) -> Replied:
        async def attempt() -> Replied:
            question.live.restart()
            reply = Accumulator(target, (lambda _: None) if question.order.summarise else question.live.write)
            await (self._direct.stream if target.direct else via_litellm.stream)(target, request, reply)
            return reply.whole(question.order.call)

        return await with_retries(target, attempt)


def _check_fit(prompt: Prompt, target: Target) -> None:
    """No tokenizer is at hand, so this goes by words, each of which takes at least one token."""
    if prompt.size_bytes < _SMALL_BYTES and not target.endpoint.context_tokens:
        return
    tokens = target.context_tokens
    if tokens and prompt.size_bytes > 4 * tokens and prompt.words() > 1.1 * tokens:
        raise ModelError(
            "context_overflow",
            f"The conversation has {prompt.words():,} words, and does not fit the {tokens:,} tokens of {target}. "
            "Start a new run, or use a model with a larger context.",
        )
