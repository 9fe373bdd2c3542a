"""Who may do what: the one table behind the server's permissions, the error for a missing right, and the docs.

To add a role, add a row to `ROLES`. To add a right, add a name to `Can` and its subjects to `_subjects`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import reduce
from operator import or_
from typing import assert_never

from headrace import subjects
from headrace.bus.grants import last_of, matcher
from headrace.subjects import Subjects


class Can(Enum):
    """Each value completes "this key may"."""

    SUBMIT = "submit tasks"
    READ_RESULTS = "read results"
    ANSWER = "answer and approve"
    READ_RUNS = "read conversations"
    STEER = "cancel and retire runs"
    PUBLISH = "publish agents"
    POST = "post through bridges"
    TRIGGER = "trigger schedules"
    QUERY = "query the recorder"
    DRAIN = "drain actors"
    SUPERVISE = "write orders and results"
    CALL_MODELS = "write model replies"
    HOST = "run Python tools and keep memories"
    EXECUTE = "take its pool's commands"
    EXECUTE_ANY = "take any pool's commands"
    SCHEDULE = "fire schedules"
    RECORD = "answer queries"
    SERVE_HTTP = "announce the HTTP API"
    BRIDGE = "keep its bridge's records"
    BRIDGE_ANY = "keep any bridge's records"
    PRUNE = "prune runs"
    ADMINISTER = "create, change and delete streams"


@dataclass(frozen=True, slots=True)
class Role:
    can: tuple[Can, ...]
    apart: bool = False
    """Its keys get a NATS account each. Only that keeps a reply subject from reaching what the key may not."""


_USE = (Can.SUBMIT, Can.READ_RESULTS, Can.ANSWER, Can.READ_RUNS, Can.STEER)
ROLES = {
    "submitter": Role((Can.SUBMIT, Can.READ_RESULTS), apart=True),
    "approver": Role((Can.ANSWER, Can.READ_RESULTS), apart=True),
    "executor": Role((Can.EXECUTE,), apart=True),
    "operator": Role((*_USE, Can.PUBLISH, Can.POST, Can.TRIGGER, Can.QUERY, Can.DRAIN)),
    "supervisor": Role((Can.READ_RUNS, Can.READ_RESULTS, Can.STEER, Can.SUPERVISE)),
    "model": Role((Can.READ_RUNS, Can.READ_RESULTS, Can.CALL_MODELS)),
    "host": Role((Can.READ_RUNS, Can.READ_RESULTS, Can.HOST)),
    "scheduler": Role((Can.SUBMIT, Can.READ_RESULTS, Can.READ_RUNS, Can.POST, Can.SCHEDULE)),
    "recorder": Role((Can.READ_RUNS, Can.READ_RESULTS, Can.RECORD)),
    "bridge": Role((*_USE, Can.POST, Can.BRIDGE)),
    "http": Role((*_USE, Can.TRIGGER, Can.QUERY, Can.SERVE_HTTP)),
    "pruner": Role((Can.READ_RUNS, Can.READ_RESULTS, Can.PRUNE)),
    "up": Role(tuple(can for can in Can if can not in (Can.PRUNE, Can.ADMINISTER))),
    "admin": Role(tuple(Can)),
}
"""A key is named for its role. An executor's adds its pool, and a bridge's its kind: `executor-gpu`."""


@dataclass(frozen=True, slots=True)
class Rights:
    publish: Sequence[str] = ()
    subscribe: Sequence[str] = ()

    def __or__(self, other: "Rights") -> "Rights":
        return Rights([*self.publish, *other.publish], [*self.subscribe, *other.subscribe])


@dataclass(frozen=True, slots=True)
class Scope:
    """The names that rights are about. A permission cannot match a part of a stream's name, so all are listed."""

    names: Subjects
    pools: Sequence[str]
    bridges: Sequence[str]


def role_of(key: str) -> Role:
    return ROLES[key.partition("-")[0]]


def rights_of(key: str, scope: Scope) -> Rights:
    """With no subject that another of them covers, since the server would carry such a message twice."""
    role, own = role_of(key), key.partition("-")[2]
    rights = _all(_subjects(can, scope, own, apart=role.apart) for can in role.can)
    return Rights(_widest(rights.publish), _widest(rights.subscribe))


def advice(root: str, key: str, subject: str) -> str:
    """Why `key` cannot use `subject`, and what to do."""
    if subject.startswith("$JS.API.STREAM.CREATE."):
        return (
            f"The stream {subject.rpartition('.')[2]} is missing, and the key `{key}` may not create streams. "
            "Run `headrace provision` with the admin key, and the same --pool and --bridge as `headrace keys`."
        )
    scope = Scope(Subjects(root), [], [])
    held = role_of(key).can if key.partition("-")[0] in ROLES else ()
    if subject.startswith(f"{root}.presence."):
        kind, pool = subject.split(".")[2:]
        if kind == "executor" and key.startswith("executor-"):
            return f"The key `{key}` serves one pool. Give --pool {key.partition('-')[2]}, or use executor-{pool}.nk."
        needed = f"executor-{pool}" if kind == "executor" else kind if kind in ROLES else f"bridge-{kind}"
        return f"The key `{key}` may not act as `{kind}`. Set NATS_NKEY to the file {needed}.nk."
    if subject.startswith(_DIRECT):  # What a key falls back on that may not read the stream.
        subject = "$JS.API.STREAM.MSG.GET." + subject.removeprefix(_DIRECT).partition(".")[0]
    for can in _LIKELIEST_FIRST:
        if can not in held and matcher(_subjects(can, scope, "*", apart=False).publish).fullmatch(subject):
            others = [name for name, role in ROLES.items() if can in role.can]
            return f"The key `{key}` may not {can.value} ({subject}). Use the key of: {', '.join(others)}."
    return (
        f"The key `{key}` may not use {subject}. Use the key of this actor's role. For a new pool or bridge, or "
        "after an upgrade, run `headrace keys` again and reload the server."
    )


_DIRECT = "$JS.API.DIRECT.GET."
_LIKELIEST_FIRST = [
    *(Can.SUBMIT, Can.ANSWER, Can.STEER, Can.READ_RUNS, Can.PUBLISH, Can.TRIGGER, Can.QUERY, Can.DRAIN),
    *(Can.CALL_MODELS, Can.HOST, Can.EXECUTE_ANY, Can.SUPERVISE, Can.PRUNE),
]


def _subjects(can: Can, scope: Scope, own: str, *, apart: bool) -> Rights:
    names = scope.names
    runs = [names.run_stream(shard) for shard in range(names.shards)]
    bodies, uploads, outputs = map(names.stream, (subjects.BODIES, subjects.UPLOADS, subjects.OUTPUTS))
    files = [_files(names, pool) for pool in (*scope.pools, subjects.private_pool(""))]

    def lanes(*patterns: str) -> list[str]:
        return [names.entries("*", lane=pattern) for pattern in patterns]

    def lasts(*patterns: str) -> list[str]:
        return [last_of(names.root, stream, each) for stream in runs for each in lanes(*patterns)]

    def present(kind: str, pool: str = "*") -> Rights:
        return Rights([names.presence(kind, pool)], [names.roll_call, names.drain(kind, pool)])

    def worker(role: str, pool: str) -> Rights:
        facts = lanes(subjects.call_lane(role, pool, "*"))
        return Rights([*facts, names.live("*")], [names.stop(role, pool)]) | present(role, pool)

    def executor(pool: str) -> Rights:
        among_peers = [names.presence("executor", pool), names.peer(pool, "*")]
        return worker("executor", pool) | Rights(among_peers, [*among_peers, names.pruned])

    def bridge(kind: str) -> Rights:
        stream = names.bridge_stream(kind)
        taking = _reading(stream) | _acking([stream, names.result_stream], "*")
        return Rights([names.bridge(kind, ">")]) | taking | present(kind)

    layout = f"$JS.API.DIRECT.GET.{names.index_stream}.{names.index('deployment')}"
    match can:
        case Can.SUBMIT:
            return Rights([names.tasks, layout]) | _writing(uploads if apart else bodies)
        case Can.READ_RESULTS:
            reports = subjects.result_lane("*")
            whole = [f"$JS.API.DIRECT.GET.{stream}" for stream in (names.result_stream, f"OBJ_{outputs}")]
            markers = f"$JS.API.DIRECT.GET.{names.index_stream}.{names.index('task.*')}"
            return Rights([layout, markers, *whole, *lasts(reports)], [names.results, *lanes(reports)])
        case Can.ANSWER:
            return Rights([names.answers], [f"{names.root}.refused.*"])
        case Can.READ_RUNS:
            queues = (names.index_stream, names.task_stream, names.answer_stream, names.result_stream)
            looks = [f"$JS.API.STREAM.MSG.GET.{names.bridge_stream(kind)}" for kind in scope.bridges]
            buckets = [f"$JS.API.STREAM.MSG.GET.OBJ_{bucket}" for bucket in (bodies, outputs, *files)]
            asking = ["$JS.API.INFO", "$JS.API.STREAM.NAMES", "$JS.API.STREAM.INFO.*", *looks, *buckets]
            return Rights([*asking, names.roll_call], [names.live("*"), names.presence("*", "*")]) | _reading(
                *runs, *queues, names.schedule_stream
            )
        case Can.STEER:
            withdrawing = f"$JS.API.STREAM.MSG.DELETE.{names.task_stream}"
            return Rights([*lanes(subjects.CONTROL_LANE, subjects.RETIRE_LANE), withdrawing])
        case Can.PUBLISH:
            return Rights([names.index("agents"), names.index("revision.*")]) | _writing(bodies, *files)
        case Can.POST:
            return Rights([names.bridge("*", "out.*.post.*")])
        case Can.TRIGGER:
            return Rights([names.schedule("*", "*", "trigger.*")])
        case Can.QUERY:
            return Rights([names.sql])
        case Can.DRAIN:
            return Rights([names.drain("*", "*")])
        case Can.SUPERVISE:
            said = [names.results, f"{names.root}.refused.*", names.stop("*", "*"), *lanes(">")]
            index = [names.index("task.*"), names.index("address.*.*")]
            adopting = [f"$JS.API.STREAM.{verb}.OBJ_{uploads}" for verb in ("MSG.GET", "PURGE")]
            return (
                Rights([*said, *index, *adopting])
                | _writing(bodies, outputs, *files)
                | present("supervisor")
                | _acking([*runs, names.task_stream, names.answer_stream], "*")
            )
        case Can.CALL_MODELS:
            limits = [names.slot("*", "*"), names.meter(">"), names.freed("*")]
            limits += [f"$JS.API.STREAM.MSG.GET.{stream}" for stream in (names.slot_stream, names.meter_stream)]
            limits += [f"$JS.API.STREAM.MSG.DELETE.{names.slot_stream}"]
            return worker("model", "*") | Rights(limits, [names.freed("*")]) | _writing(bodies) | _acking(runs, "*")
        case Can.HOST:
            memories = [names.memory("*", "*"), f"$JS.API.STREAM.PURGE.{names.memory_stream}"]
            keeping = Rights(memories) | _reading(names.memory_stream)
            keeping |= Rights([names.schedule("*", "*", "prepared.*")]) | _acking([names.schedule_stream], "*")
            return worker("host", "*") | keeping | _writing(bodies) | _acking(runs, "*")
        case Can.EXECUTE if apart:
            bucket, deliveries = _files(names, own), subjects.delivery_lane("executor", own)
            reads = [layout, f"$JS.API.DIRECT.GET.OBJ_{bucket}"]
            reads += lasts(subjects.call_lane("executor", own, "*"), deliveries, subjects.FATE_LANE)
            own_queues = executor_queues(own)
            pulls = [f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{queue}" for stream in runs for queue in own_queues]
            taking = Rights([*reads, *pulls], lanes(deliveries)) | _all(_acking(runs, queue) for queue in own_queues)
            return executor(own) | taking | _writing(bucket)
        case Can.EXECUTE | Can.EXECUTE_ANY:
            return executor("*") | _writing(*files) | _acking(runs, "*")
        case Can.SCHEDULE:
            records = [names.schedule("*", "*", rest) for rest in ("ledger", "prepare.*.*.*", "prepared.*")]
            return Rights(records, [names.index("agents")]) | present("scheduler")
        case Can.RECORD:
            return Rights(["_INBOX.>"], [names.sql]) | present("recorder")
        case Can.SERVE_HTTP:
            return present("http")
        case Can.BRIDGE:
            return bridge(own) if own else Rights()
        case Can.BRIDGE_ANY:
            return _all(map(bridge, scope.bridges)) | present("*")
        case Can.PRUNE:
            stores = [f"OBJ_{bucket}" for bucket in (bodies, uploads, outputs, *files)]
            bridges = [names.bridge_stream(kind) for kind in scope.bridges]
            removing = [f"$JS.API.STREAM.PURGE.{stream}" for stream in stores]
            thinned = (*runs, names.result_stream, names.schedule_stream, *bridges)
            removing += [f"$JS.API.STREAM.MSG.DELETE.{stream}" for stream in thinned]
            sealing = lanes(subjects.INBOX_LANE, subjects.FATE_LANE)
            return Rights([*removing, *sealing, names.pruned]) | _reading(*stores, *bridges)
        case Can.ADMINISTER:
            return Rights([">"], [f"{names.root}.>", "$JS.EVENT.>"])
        case _:
            assert_never(can)


def executor_queues(pool: str) -> dict[str, str]:
    """From the name of each of a pool's consumers to its lanes."""
    return {
        subjects.call_consumer("executor", pool, target): subjects.order_lane("executor", pool, target)
        for target in subjects.EXECUTOR_TARGETS
    }


def _files(names: Subjects, pool: str) -> str:
    return names.stream(subjects.bucket_space("executor", pool))


def _reading(*streams: str) -> Rights:
    """Consumers of one's own making, and so everything in the streams."""
    calls = ["STREAM.MSG.GET.{}", "CONSUMER.NAMES.{}", "CONSUMER.LIST.{}", "CONSUMER.CREATE.{}.>"]
    calls += ["CONSUMER.INFO.{}.*", "CONSUMER.DELETE.{}.*", "CONSUMER.MSG.NEXT.{}.*"]
    return Rights([f"$JS.API.{call.format(stream)}" for stream in streams for call in calls])


def _writing(*buckets: str) -> Rights:
    return Rights([f"$O.{bucket}.{part}.*" for bucket in buckets for part in "CM"])


def _acking(streams: Iterable[str], consumer: str) -> Rights:
    """In both forms of the subject, whose lengths tell them apart."""
    forms = ("$JS.ACK.{}.{}.*.*.*.*.*", "$JS.ACK.*.*.{}.{}.*.*.*.*.>")
    return Rights([form.format(stream, consumer) for stream in streams for form in forms])


def _all(many: Iterable[Rights]) -> Rights:
    return reduce(or_, many, Rights())


def _widest(patterns: Sequence[str]) -> list[str]:
    wide = [(each, matcher([each])) for each in set(patterns) if "*" in each or each.endswith(">")]

    def is_covered(pattern: str) -> bool:
        longer = pattern.replace(">", "*.*")  # So that a `*` does not pass for covering a `>`.
        return any(each != pattern and it.fullmatch(pattern) and it.fullmatch(longer) for each, it in wide)

    return sorted(pattern for pattern in set(patterns) if not is_covered(pattern))
