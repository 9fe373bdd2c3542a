"""From what a server said to a reason, a cause and a fix."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass

from headrace.actors.model.errors import AttemptError, Reason
from headrace.actors.model.redaction import redact
from headrace.actors.model.target import Target

_MAX_QUOTE_CHARS = 400

# Providers agree on no status for these, so their words decide.
_BAD_KEY = re.compile(r"api[ _]key (is )?(not valid|invalid|expired)|(invalid|incorrect)[ _](x-)?api[ _-]key", re.I)
_NO_KEY = re.compile(r"missing (\w+ )?(api key|credentials)|locate credentials|credentials were not found", re.I)
_NO_CREDIT = re.compile(r"insufficient[ _](quota|balance|credits)|credit balance is too low", re.I)
_OVERFLOW = re.compile(
    r"context[ _]?(length|window|size)|(prompt|input) is too long|input token count.{0,40}exceeds|request_too_large",
    re.I,
)
_TOO_LARGE = re.compile(r"request too large for", re.I)
"""It is over the limit on tokens a minute by itself, so no wait would help."""
_BAD_MEDIA = re.compile(r"image input is not supported|failed to (load|decode|process) (the )?image", re.I)
_NO_SUCH_MODEL = re.compile(
    r"model_not_found|(invalid|unknown|no such|not a valid) model(?! (param|arg|input|output))"
    r"|\bmodel:? (\S+ )?(was |is |does )?not (found|exist)|LLM Provider NOT provided",
    re.I,
)


@dataclass(frozen=True, slots=True)
class Diagnosis:
    reason: Reason
    cause: str
    fix: str

    @property
    def passing(self) -> bool:
        return self.reason in ("rate_limited", "model_unavailable")


def diagnose(target: Target, failure: AttemptError) -> Diagnosis:
    status, said = failure.status, failure.said
    quote = _quote(target, failure)
    if status in (401, 403) or _BAD_KEY.search(said) or _NO_KEY.search(said):
        return _credentials(target, quote)
    if status == 402 or _NO_CREDIT.search(said):
        return Diagnosis("quota_exceeded", f"The account for {target} has no credit ({quote}).", "Add credit to it.")
    if status == 429 and not _TOO_LARGE.search(said):
        fix = "Send the task again later, or raise the limit with the provider."
        return Diagnosis("rate_limited", f"{target} is over its rate limit ({quote}).", fix)
    if status in (413, 429) or _OVERFLOW.search(said):
        size = f"the {tokens:,} tokens of " if (tokens := target.endpoint.context_tokens) else ""
        fix = "Start a new run, or use a model with a larger context."
        return Diagnosis("context_overflow", f"The conversation does not fit {size}{target} ({quote}).", fix)
    if _BAD_MEDIA.search(said):
        return Diagnosis("model_refused", f"{target} refused an attached file ({quote}).", "Send the task without it.")
    if status is None or status >= 500 or status in (408, 409, 425):
        fix = "Check that the server is up at that address." if target.url else "Check the network and the provider."
        return Diagnosis("model_unavailable", f"{target} gave no whole reply ({quote}).", fix)
    if status in (404, 405) or status < 400 or _NO_SUCH_MODEL.search(said):
        url = ", and the URL, which for most servers ends in /v1" if target.url else ""
        return Diagnosis("unknown_model", f"There is no model {target} ({quote}).", f"Check the model's name{url}.")
    fix = "Check that this model takes the tools, files and settings that it was sent, or use another."
    return Diagnosis("model_refused", f"{target} refused the request ({quote}).", fix)


def _credentials(target: Target, quote: str) -> Diagnosis:
    if target.key_env:
        fix = f"Set {target.key_env} to a key that may use this model, where the model caller runs."
        return Diagnosis("invalid_credentials", f"{target} refused the key in {target.key_env} ({quote}).", fix)
    if target.url:
        fix = "Name its variable in the endpoint's `key_env`." if target.endpoint.url else "Set OPENAI_API_KEY."
        return Diagnosis("missing_credentials", f"{target} wants a key, and was sent none ({quote}).", fix)
    fix = f"Set the variables that litellm reads for {target.provider}, where the model caller runs."
    if _NO_KEY.search(quote):
        return Diagnosis("missing_credentials", f"This host has no credentials for {target} ({quote}).", fix)
    return Diagnosis("invalid_credentials", f"{target} did not accept this host's credentials ({quote}).", fix)


def _quote(target: Target, failure: AttemptError) -> str:
    """The server's own words, on one line and without keys."""
    said = failure.said
    with suppress(ValueError, RecursionError):
        found, _ = json.JSONDecoder().raw_decode(said, said.index("{"))
        while isinstance(found, dict):
            found = found.get("error") or found.get("message") or found.get("detail")
        said = found if isinstance(found, str) else said
    printable = "".join(char if char.isprintable() else " " for char in said[: _MAX_QUOTE_CHARS * 10])
    said = " ".join(redact(printable, target.key).split())[:_MAX_QUOTE_CHARS].rstrip(".")
    return ": ".join(filter(None, (f"HTTP {failure.status}" if failure.status else "", said)))
