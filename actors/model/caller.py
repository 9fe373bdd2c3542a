"""One model call: which model is asked, what it is sent, and what becomes of its reply."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from dataclasses import replace as changed

from msgspec.structs import replace

from headrace import subjects
from headrace.actors.model import prices, server_tools, via_litellm
from headrace.actors.model.errors import ModelError, Reason
from headrace.actors.model.limits import Limits
from headrace.actors.model.prompt import SIGNED_OVER, Prompt, Prompts, Subject
from headrace.actors.model.request import Request, checked_options, offered_tools, settings_for
from headrace.actors.model.sender import Sender, Watcher
from headrace.actors.model.summary import summary_request
from headrace.actors.model.target import Target, check_key_is_granted, provider_of, resolve
from headrace.messages.base import encode
from headrace.messages.behaviour import Generation
from headrace.messages.config import Config, Endpoint
from headrace.messages.entries import CallModel, Failed, Replied
from headrace.messages.history import Setback
from headrace.messages.output import parse_output
from headrace.messages.revision import Revision
from headrace.run.state import Run, Turn
from headrace.store.deployment import Deployment

log = logging.getLogger("headrace")

MAX_PAUSES = 10
"""How often a reply that the provider paused is taken up again."""
MAX_SETBACKS = 20
"""How many of a call's failed requests are journalled: the last ones."""

_FALLS_BACK: tuple[Reason, ...] = (
    "model_unavailable",
    "rate_limited",
    "quota_exceeded",
    "missing_credentials",
    "invalid_credentials",
)


@dataclass(frozen=True, slots=True)
class Question:
    order: CallModel
    run: Run
    turn: Turn
    revision: Revision
    live: Watcher | None
    request: Request | None = None
    """What to send in place of the conversation."""
    setbacks: list[Setback] = field(default_factory=list)
    """Filled while it is asked."""

    @property
    def generation(self) -> Generation:
        if self.turn.task.options or self.order.generation:
            return self.turn.generation.overridden(self.order.generation)
        return self.turn.behaviour  # The same, without the copies.

    @property
    def models(self) -> list[str | None]:
        config = self.revision.config
        return list(dict.fromkeys((self.order.model or config.model, *config.fallback_models)))


@dataclass(frozen=True, slots=True)
class _Shown:
    """A watcher that keeps the text of a paused reply, or with no `live` shows nothing."""

    live: Watcher | None = None
    before: str = ""

    def write(self, text: str) -> None:
        if self.live:
            self.live.write(text)

    def restart(self) -> None:
        if self.live:
            self.live.restart()
            self.live.write(self.before)


class Caller:
    def __init__(self, deployment: Deployment, own: Sequence[Endpoint]) -> None:
        """Only the `own` endpoints get the keys that they name."""
        self._own = own
        self._blobs = deployment.blobs
        self._limits = Limits(deployment.bus, deployment.names)
        self._sender = Sender(self._limits)
        self._prompts = Prompts()

    async def aclose(self) -> None:
        await self._sender.aclose()
        await self._limits.aclose()

    async def prepare(self, config: Config, model: str | None) -> None:
        """Load now what the first call of this model would wait for."""
        if not resolve(config, model).direct:
            await via_litellm.load()

    async def ask(self, question: Question) -> Replied | Failed:
        outcome = await self._ask_in_turn(question)
        return replace(outcome, setbacks=tuple(question.setbacks[-MAX_SETBACKS:])) if question.setbacks else outcome

    async def _ask_in_turn(self, question: Question) -> Replied | Failed:
        errors: list[ModelError] = []
        models = question.models
        for model in models:
            if errors:
                log.warning("%s Asking %s instead.", errors[-1], model)
            try:
                check_key_is_granted(question.revision.config, model, self._own)
                target = resolve(question.revision.config, model)
                if question.request:
                    return await self._send(question, target, question.request, _Shown(), model != models[-1])
                ask = self._summarise if question.order.summarise else self._step
                return await ask(question, target, model != models[-1])
            except ModelError as error:
                if error.reason in ("context_overflow", "daily_cost_budget") or not (
                    errors or error.reason in _FALLS_BACK
                ):
                    return Failed(question.order.call, error.reason, str(error))
                errors.append(error)
                if model != models[-1]:
                    endpoint = question.revision.config.models.get(model or "")
                    question.setbacks.append(
                        Setback(endpoint.model if endpoint else model or "", time.time(), str(error))
                    )
        return Failed(question.order.call, errors[0].reason, " A fallback failed too: ".join(map(str, errors)))

    async def _summarise(self, question: Question, target: Target, has_fallback: bool) -> Replied:
        order, overflowed = question.order, question.turn.task.command != "compact"
        items = question.run.history[: order.summarise]
        request = summary_request(items, target.context_tokens, order.attempt, overflowed=overflowed)
        replied = await self._send(question, target, request, _Shown(), has_fallback)
        return replace(replied, text="" if replied.finish == "filtered" else replied.text, provider_data=None)

    async def _step(self, question: Question, target: Target, has_fallback: bool) -> Replied:
        run, turn, config = question.run, question.turn, question.revision.config
        generation = question.generation
        subject = Subject(run, turn, question.revision, offered_tools(turn.plan, generation))
        settings, options = settings_for(target, generation, subject.tools), checked_options(generation)
        if options and target.provider != provider_of(config, question.order.model):
            options = {}  # They mean nothing to a fallback at another provider, which would refuse them.

        prompt = self._prompts.take(subject, target)
        container = server_tools.container_of(run.history) if prompt.runs_code else None
        while True:
            await prompt.extend(run.history, self._fetch)
            prompt.check_fit(target)
            fields = {**options, "container": container} if container else options
            request = Request(prompt.messages, prompt.tools, settings, fields, prompt.stable_chars, prompt.cache_ends)
            try:
                replied = await self._whole(question, target, request, has_fallback)
                break
            except ModelError as error:
                # What an earlier turn left behind must not fail every later one.
                if container and server_tools.may_be_lost_container(error):
                    container = None
                elif error.reason == "model_refused" and prompt.has_earlier_media:
                    prompt = Prompt(subject, target, earlier_media=False)
                else:
                    raise

        if replied.provider_data and "thinking_blocks" in replied.provider_data:
            replied.provider_data[SIGNED_OVER] = prompt.fingerprint()
        if replied.tool_calls:
            self._prompts.keep(run.id, prompt)
        elif (schema := turn.output_schema) is not None:
            output, problem = await asyncio.to_thread(parse_output, server_tools.answer_of(replied), schema)
            return replace(replied, output=output, output_error=problem)
        return replied

    async def _whole(self, question: Question, target: Target, request: Request, has_fallback: bool) -> Replied:
        """Anthropic pauses a reply in which its own tools take long, and goes on when it gets that back."""
        replied = await self._send(question, target, request, question.live or _Shown(), has_fallback)
        for _ in range(MAX_PAUSES):
            if not (data := replied.provider_data) or server_tools.PAUSED not in data:
                break
            so_far = encode({"role": "assistant", "content": data[server_tools.BLOCKS]})
            container = {"container": data[server_tools.CONTAINER]} if server_tools.CONTAINER in data else {}
            again = changed(
                request, messages=request.messages + b"," + so_far, options={**request.options, **container}
            )
            rest = await self._send(question, target, again, _Shown(question.live, replied.text), has_fallback)
            replied = server_tools.continued(replied, rest)
        return replied

    async def _send(
        self, question: Question, target: Target, request: Request, live: Watcher, has_fallback: bool
    ) -> Replied:
        call, plan = question.order.call, question.turn.plan
        if not (caps := plan.daily_caps):
            return await self._sender.send(call, target, request, live, question.setbacks, has_fallback=has_fallback)
        if not prices.is_known(target):
            raise ModelError(
                "cost_unknown",
                f"[limits] daily_cost_usd cannot be kept, since the price of {target.model} is unknown. "
                "Set `input_price` and `output_price` in [models.NAME].",
            )
        async with AsyncExitStack() as held:
            for agent, cap_usd in caps.items():
                await held.enter_async_context(self._limits.within_day(agent, cap_usd))
            replied = await self._sender.send(call, target, request, live, question.setbacks, has_fallback=has_fallback)
            if (cost_usd := replied.usage.cost_usd) is None:
                cost_usd = prices.estimate(target, len(request.messages) + len(request.tools), len(encode(replied)))
            for agent in caps:
                await self._limits.charge(agent, cost_usd)
        return replied

    async def _fetch(self, blob: str) -> bytes:
        return await self._blobs.get(subjects.BODIES, blob)
