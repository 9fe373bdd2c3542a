"""The settings of every stream and bucket."""

from typing import Any

from headrace.subjects import Subjects

SLOT_SECS = 5.0
"""How long a slot outlives its holder."""
METER_SECS = 7 * 24 * 3600
LEDGER_CHANGES = 1000
"""How many are kept of each schedule, as its history."""

StreamConfig = dict[str, Any]


def essential(names: Subjects) -> list[StreamConfig]:
    """What every deployment has. The others are made on first use, or by `headrace provision`."""
    return [
        # The index comes first and holds the number of shards, so that all who race to create agree on it.
        _log(names.index_stream, names.index(">"), metadata={"headrace.shards": str(names.shards)}),
        _log(names.task_stream, names.tasks, retention="workqueue"),
        _log(names.answer_stream, names.answers, retention="workqueue"),
        _log(names.result_stream, names.results),
        *(_log(names.run_stream(shard), names.entries(shard)) for shard in range(names.shards)),
    ]


def memories(names: Subjects) -> StreamConfig:
    return latest(names.memory_stream, names.memory("*", "*"))


def slots(names: Subjects) -> StreamConfig:
    return latest(names.slot_stream, names.slot("*", "*"), SLOT_SECS)


def meters(names: Subjects) -> StreamConfig:
    return latest(names.meter_stream, names.meter(">"), METER_SECS)


def schedules(names: Subjects) -> StreamConfig:
    return latest(names.schedule_stream, names.schedule("*", "*", ">")) | {"max_msgs_per_subject": LEDGER_CHANGES}


def bridge(names: Subjects, kind: str) -> StreamConfig:
    return latest(names.bridge_stream(kind), names.bridge(kind, ">"))


def bucket(name: str) -> StreamConfig:
    """Other clients need the rollup header to store an object. With it, an executor could empty its pool's bucket."""
    return _log(bucket_stream(name), f"$O.{name}.C.>", f"$O.{name}.M.>", allow_rollup_hdrs="_FILES_" not in name)


def bucket_stream(name: str) -> str:
    return f"OBJ_{name}"


def latest(name: str, subject: str, max_age_secs: float = 0) -> StreamConfig:
    """A stream that keeps the last message of each subject."""
    settings = {"max_msgs_per_subject": 1, "max_age": int(max_age_secs * 1e9)}
    return {"name": name, "subjects": [subject], "storage": "file", **settings}


def _log(name: str, *subjects: str, **settings: object) -> StreamConfig:
    return {"name": name, "subjects": subjects, "storage": "file", "discard": "new", "allow_direct": True, **settings}
