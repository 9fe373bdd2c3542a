"""The AsyncAPI document of the subjects for any NATS client, from the types that the actors use."""

import re
from importlib.metadata import version
from typing import Literal, NamedTuple

from msgspec import Struct

from headrace.bridges.http.schemas import Json, Schemas
from headrace.messages.live import Delta
from headrace.messages.sql import Query
from headrace.messages.wire import Answer, Result, Task
from headrace.subjects import Subjects


class RefusedAnswer(Struct, frozen=True):
    error: str


class _Channel(NamedTuple):
    name: str
    address: str
    action: Literal["send", "receive"]
    """What Headrace does there."""
    message: type
    description: str


def asyncapi(names: Subjects) -> Json:
    channels = _channels(names)
    schemas = Schemas(channel.message for channel in channels)
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "Headrace", "version": version("headrace")},
        "defaultContentType": "application/json",
        "channels": {channel.name: _described(channel, schemas) for channel in channels},
        "operations": {
            f"{channel.action}_{channel.name}": {
                "action": channel.action,
                "channel": {"$ref": f"#/channels/{channel.name}"},
                "messages": [{"$ref": f"#/channels/{channel.name}/messages/{channel.message.__name__}"}],
            }
            for channel in channels
        },
        "components": {"schemas": schemas.components},
    }


def _described(channel: _Channel, schemas: Schemas) -> Json:
    return {
        "address": channel.address,
        "description": channel.description,
        "parameters": {name: {} for name in re.findall(r"{(\w+)}", channel.address)},
        "messages": {channel.message.__name__: {"payload": schemas.of(channel.message)}},
    }


def _channels(names: Subjects) -> list[_Channel]:
    stored = "Publish through JetStream, and wait for the acknowledgement."
    return [
        _Channel("tasks", names.tasks, "receive", Task, f"{stored} One `task_id` starts work once."),
        _Channel(
            "results",
            names.results,
            "send",
            Result,
            f"Stored in {names.result_stream}, at least once, each time a turn ends or waits.",
        ),
        _Channel("answers", names.answers, "receive", Answer, f"{stored} The first valid answer to a request counts."),
        _Channel(
            "refused",
            names.refusal(0).removesuffix("0") + "{sequence}",
            "send",
            RefusedAnswer,
            "Core NATS: why the answer with this sequence did not count.",
        ),
        _Channel("live", names.live("{run_id}"), "send", Delta, "Core NATS: text of a call in progress, not stored."),
        _Channel(
            "sql",
            names.sql,
            "receive",
            Query,
            "Core NATS, with a reply subject. That gets an empty message each second, then the answer in parts.",
        ),
    ]
