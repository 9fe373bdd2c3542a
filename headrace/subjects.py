"""The name of every subject, stream, consumer and bucket. `subjects.md` describes each one."""

from dataclasses import dataclass
from typing import Literal, get_args

from headrace import ids

DEFAULT_ROOT = "headrace"
DEFAULT_SHARDS = 8
DEFAULT_POOL = "default"

Role = Literal["model", "executor", "host"]
"""The actors that carry out calls."""
ROLES: tuple[Role, ...] = get_args(Role)

ANY_EXECUTOR = "any"
"""The target of orders for a run that has no workspace yet."""
HOME_EXECUTOR = "home"
"""That of the others. The order says which executor is the home."""
EXECUTOR_TARGETS = (ANY_EXECUTOR, HOME_EXECUTOR)

# A lane is the part of a journal subject that follows the run's id. Appends are ordered lane by lane.
INBOX_LANE = "fact.intake.all.inbox"
CONTROL_LANE = "fact.client.all.control"
RETIRE_LANE = "fact.client.all.retire"
CLOCK_LANE = "fact.supervisor.all.clock"
CHILDREN_LANE = "fact.supervisor.all.children"
WAKE_LANE = "order.supervisor.all.wake"
TELL_LANE = "order.supervisor.all.tell"
FATE_LANE = "order.client.all.fate"
"""Whether a run's working files may go, or it was pruned. Confined keys can read it."""
FACT_LANES = "fact.>"
EXECUTOR_FACTS = "fact.executor."

BODIES = "BODIES"
"""The bucket for conversations."""
UPLOADS = "UPLOADS"
"""For the large parts of a task from a key that may not write among conversations."""
OUTPUTS = "OUTPUTS"
"""For large results, which a key may read that may not read conversations."""

_PRIVATE = "private-"


def call_lane(role: str, pool: str, number: int | str) -> str:
    return f"fact.{role}.{pool}.{number}"


def role_and_pool(lane: str) -> tuple[str, str]:
    _, role, pool, _ = lane.split(".")
    return role, pool


def fault_lane(role: Role, pool: str) -> str:
    return call_lane(role, pool, "fault")


def request_lane(role: Role, pool: str) -> str:
    return call_lane(role, pool, "requests")


def delivery_lane(role: Role, pool: str) -> str:
    return order_lane(role, pool, "deliveries")


def order_lane(role: Role, pool: str, target: str) -> str:
    return f"order.{role}.{pool}.{target}"


def call_consumer(role: str, pool: str, target: str) -> str:
    return f"{role}~{pool}~{target}".removesuffix("~*")


def result_lane(task_key: str) -> str:
    return f"order.client.all.{task_key}"


def private_pool(run: str) -> str:
    """The pool of one `headrace run` command."""
    return _PRIVATE + run


def is_private(pool: str) -> bool:
    return pool.startswith(_PRIVATE)


def private_owner(pool: str) -> str | None:
    """The run that a private pool was made for."""
    return pool.removeprefix(_PRIVATE) if is_private(pool) else None


def bucket_space(role: str, pool: str) -> str:
    """Where a role's large bodies go. Executors get their own, so they need not read conversations."""
    if role != "executor":
        return BODIES
    return "FILES_" + ("private" if is_private(pool) else pool)


def is_space(name: str) -> bool:
    """What follows the root in a bucket's name. Another root's names can start like this one's."""
    return name in (BODIES, UPLOADS, OUTPUTS) or (name.startswith("FILES_") and name[6:] == name[6:].lower())


@dataclass(frozen=True, slots=True)
class Subjects:
    """The names in one deployment."""

    root: str = DEFAULT_ROOT
    shards: int = DEFAULT_SHARDS

    @property
    def tasks(self) -> str:
        return f"{self.root}.tasks"

    @property
    def results(self) -> str:
        return f"{self.root}.results"

    @property
    def answers(self) -> str:
        return f"{self.root}.answers"

    @property
    def sql(self) -> str:
        return f"{self.root}.sql"

    def refusal(self, answer_seq: int) -> str:
        return f"{self.root}.refused.{answer_seq}"

    def live(self, run: str) -> str:
        return f"{self.root}.live.{run}"

    def stop(self, role: str, pool: str) -> str:
        return f"{self.root}.stop.{role}.{pool}"

    @property
    def roll_call(self) -> str:
        return f"{self.root}.roll"

    @property
    def pruned(self) -> str:
        return f"{self.root}.pruned"

    def presence(self, kind: str, pool: str) -> str:
        return f"{self.root}.presence.{kind}.{pool}"

    def drain(self, kind: str, pool: str) -> str:
        return f"{self.root}.drain.{kind}.{pool}"

    def peer(self, pool: str, process: str) -> str:
        return f"{self.root}.peer.{pool}.{process}"

    def slot(self, key: str, number: int | str) -> str:
        return f"{self.root}.slot.{key}.{number}"

    def freed(self, key: str) -> str:
        return f"{self.root}.freed.{key}"

    def meter(self, name: str) -> str:
        return f"{self.root}.meter.{name}"

    def index(self, name: str) -> str:
        return f"{self.root}.index.{name}"

    def memory(self, owner_key: str, text_key: str) -> str:
        return f"{self.root}.memory.{owner_key}.{text_key}"

    def bridge(self, name: str, rest: str) -> str:
        return f"{self.root}.bridge.{name}.{rest}"

    def schedule(self, agent: str, name: str, rest: str) -> str:
        return f"{self.root}.schedule.{agent}.{name}.{rest}"

    def shard(self, run: str) -> int:
        return int(run[:4], 16) % self.shards

    def entry(self, run: str, lane: str = ">") -> str:
        return self.entries(self.shard(run), run, lane)

    def entries(self, shard: int | str, run: str = "*", lane: str = ">") -> str:
        return f"{self.root}.run.{shard}.{run}.{lane}"

    def is_entry(self, subject: str) -> bool:
        """Whether a subject in a run stream names a run of that stream. An executor's key can write on others."""
        run, lane = self.run_and_lane(subject)
        return ids.is_run_id(run) and subject == self.entry(run, lane)

    @staticmethod
    def run_and_lane(entry_subject: str) -> tuple[str, str]:
        *_, run, lane = entry_subject.split(".", 4)
        return run, lane

    def stream(self, name: str) -> str:
        return f"{self.root.upper()}_{name}"

    @property
    def task_stream(self) -> str:
        return self.stream("TASKS")

    @property
    def answer_stream(self) -> str:
        return self.stream("ANSWERS")

    @property
    def result_stream(self) -> str:
        return self.stream("RESULTS")

    @property
    def index_stream(self) -> str:
        return self.stream("INDEX")

    @property
    def memory_stream(self) -> str:
        return self.stream("MEMORIES")

    @property
    def slot_stream(self) -> str:
        return self.stream("SLOTS")

    @property
    def meter_stream(self) -> str:
        return self.stream("METERS")

    @property
    def schedule_stream(self) -> str:
        return self.stream("SCHEDULES")

    def bridge_stream(self, name: str) -> str:
        return self.stream(f"BRIDGE_{name}")

    def run_stream(self, shard: int) -> str:
        return self.stream(f"RUNS_{shard}")
