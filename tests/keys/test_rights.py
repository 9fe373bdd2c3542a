"""The table in docs/keys.md, held against a real server by a client that checks nothing itself."""

import re
from pathlib import Path

import nats
import pytest

from headrace import Client
from headrace.actors import Options, serve
from headrace.bus.credentials import inbox_prefix, public_key
from headrace.bus.grants import ForbiddenError
from headrace.bus.roles import ROLES, Can
from headrace.messages.config import Pools

pytestmark = pytest.mark.asyncio

PAGE = (Path(__file__).parents[2] / "docs" / "keys.md").read_text()
TABLE = dict(re.findall(r"^\| (.+?) \|(.*)\|$", PAGE.partition("| May | Keys |")[2].partition("\n\n")[0], re.M))
KEYS = [{"executor": "executor-gpu", "bridge": "bridge-slack"}.get(role, role) for role in ROLES]
RUN, API = "headrace.run.0.00000000000000000000", "$JS.API"
# What each right is tried with. A subject after "<" is subscribed to.
TRIES = {
    Can.SUBMIT: ["headrace.tasks"],
    Can.READ_RESULTS: ["<headrace.results", f"{API}.DIRECT.GET.HEADRACE_RESULTS", f"<{RUN}.order.client.all.k"],
    Can.ANSWER: ["headrace.answers"],
    Can.READ_RUNS: [
        *(f"{API}.STREAM.MSG.GET.{stream}" for stream in ("HEADRACE_RUNS_0", "HEADRACE_INDEX", "HEADRACE_TASKS")),
        *(f"{API}.STREAM.MSG.GET.OBJ_HEADRACE_{bucket}" for bucket in ("BODIES", "FILES_default")),
        f"{API}.CONSUMER.CREATE.HEADRACE_RUNS_0.mine.headrace.run.0.x",
        "<headrace.live.*",
    ],
    Can.STEER: [f"{RUN}.fact.client.all.control", f"{RUN}.fact.client.all.retire"],
    Can.PUBLISH: ["headrace.index.agents", "headrace.index.revision.r"],
    Can.POST: ["headrace.bridge.slack.out.l.post.k"],
    Can.TRIGGER: ["headrace.schedule.a.s.trigger.f"],
    Can.QUERY: ["headrace.sql"],
    Can.DRAIN: ["headrace.drain.executor.gpu"],
    Can.SUPERVISE: [
        *("headrace.results", "headrace.index.task.k", "$O.HEADRACE_OUTPUTS.M.k", "headrace.stop.model.default"),
        *(f"{RUN}.{lane}" for lane in ("order.executor.gpu.any", "order.client.all.k")),
        "$JS.ACK.HEADRACE_TASKS.intake.1.1.1.1.0",
    ],
    Can.CALL_MODELS: [f"{RUN}.fact.model.default.0"],
    Can.HOST: ["headrace.memory.a.b", f"{API}.STREAM.MSG.GET.HEADRACE_MEMORIES"],
    Can.EXECUTE: [f"{RUN}.fact.executor.gpu.0"],
    Can.EXECUTE_ANY: [f"{RUN}.fact.executor.default.0"],
    Can.SCHEDULE: ["headrace.schedule.a.s.ledger", "headrace.schedule.a.s.prepare.default.c.f"],
    Can.RECORD: ["<headrace.sql"],
    Can.SERVE_HTTP: ["headrace.presence.http.all"],
    Can.BRIDGE: ["headrace.bridge.slack.thread.t"],
    Can.BRIDGE_ANY: ["headrace.bridge.github.thread.t"],
    Can.PRUNE: [
        f"{API}.STREAM.MSG.DELETE.HEADRACE_RUNS_7",
        f"{API}.STREAM.MSG.DELETE.HEADRACE_RESULTS",
        "headrace.pruned",
    ],
    Can.ADMINISTER: [f"{API}.STREAM.{verb}.HEADRACE_NONE" for verb in ("CREATE", "UPDATE", "DELETE", "PURGE")],
}
NEVER_FOR_THE_CONFINED = [
    *(f"{RUN}.{lane}" for lane in ("fact.intake.all.inbox", "order.client.all.fate")),
    *(f"{API}.DIRECT.GET.{stream}" for stream in ("HEADRACE_RUNS_0", "HEADRACE_INDEX", "HEADRACE_TASKS")),
    *(f"{API}.DIRECT.GET.OBJ_HEADRACE_{bucket}" for bucket in ("BODIES", "UPLOADS", "FILES_default")),
    *(f"{API}.DIRECT.GET.HEADRACE_RUNS_0.{RUN}.{lane}" for lane in ("fact.executor.gpu.0", "order.client.all.k")),
    *(f"headrace.last.HEADRACE_RUNS_0.{RUN}.{lane}" for lane in (">", "fact.model.default.0", "fact.executor.*.0")),
    *(f"{API}.CONSUMER.MSG.NEXT.HEADRACE_RUNS_0.{name}" for name in ("supervisor", "executor~default~any")),
    *(f"$JS.ACK.HEADRACE_RUNS_0.{name}.1.1.1.1.0" for name in ("supervisor", "executor~default~any")),
    "$JS.ACK.HEADRACE_RUNS_0.supervisor.HEADRACE_RUNS_0.executor~gpu~any.1.1.0",
    f"{API}.CONSUMER.DELETE.HEADRACE_RUNS_0.executor~gpu~any",
    f"{API}.STREAM.PURGE.OBJ_HEADRACE_FILES_gpu",
    *("$O.HEADRACE_BODIES.M.k", "$O.HEADRACE_FILES_default.M.k", f"{RUN}.fact.host.default.0"),
    *("headrace.peer.default.p", "<headrace.peer.default.*", f"<{RUN}.order.executor.default.any", "<>"),
]


async def refused(connection, tries):
    """Those that the server answers with a violation. A stream stores none of them, because of the header."""
    found = []

    async def note(error):
        found.append(tried)

    connection._error_cb = note
    for tried in tries:
        if tried.startswith("<"):
            await connection.subscribe(tried[1:])
        else:
            await connection.publish(tried, b"?", headers={"Nats-Expected-Stream": "NONE"})
        await connection._flush_pending(force_flush=True)
        await connection.flush()
    return found


async def test_the_page_has_every_right():
    assert list(TABLE) == [can.value for can in Can] == [can.value for can in TRIES]


@pytest.mark.parametrize("key", KEYS)
async def test_a_key_may_do_what_the_page_says_and_is_refused_the_rest(keyed, key):
    listed = "`" + key.replace("gpu", "POOL").replace("slack", "KIND") + "`"
    async with keyed.connection(key) as connection:
        for can, tries in TRIES.items():
            may = (
                key == "admin" or (key == "up" and can not in (Can.PRUNE, Can.ADMINISTER)) or listed in TABLE[can.value]
            )
            assert await refused(connection, tries) == ([] if may else tries), can


@pytest.mark.parametrize("key", ["submitter", "approver", "executor-gpu"])
async def test_a_confined_key_has_no_side_door(keyed, key):
    async with keyed.connection(key) as connection:
        assert await refused(connection, NEVER_FOR_THE_CONFINED) == NEVER_FOR_THE_CONFINED


@pytest.mark.parametrize("key", [key for key in KEYS if not ROLES[key.partition("-")[0]].apart])
async def test_a_key_cannot_listen_to_anothers_inbox(keyed, key):
    other = inbox_prefix(public_key((keyed.keys / "bridge-github.nk").read_text().strip()))
    async with keyed.connection(key) as connection:
        assert await refused(connection, [f"<{other}.>", "<_INBOX.>"]) == [f"<{other}.>", "<_INBOX.>"]


async def test_a_missing_right_is_an_error_that_names_the_key_and_the_fix(keyed, tmp_path):
    async with keyed.client("executor-gpu") as client:
        with pytest.raises(ForbiddenError, match=r"`executor-gpu` may not submit tasks.*submitter, operator"):
            await client.submit("Go.")
        for kind, error in [("executor", "Give --pool gpu"), ("supervisor", "may not"), ("model", "may not")]:
            with pytest.raises(ForbiddenError, match=error):
                async with serve(client.connection, Options(data=tmp_path, pools=Pools(), drain_secs=0), [kind]):
                    pass
        with pytest.raises(ForbiddenError, match="Give --root headrace"):
            async with Client.on(client.connection, "staging"):
                pass


@pytest.mark.parametrize(("key", "kind"), [("operator", "supervisor"), ("model", "executor"), ("host", "model")])
async def test_an_actor_does_not_start_on_another_roles_key(keyed, tmp_path, key, kind):
    async with keyed.connection(key) as connection:
        with pytest.raises(ForbiddenError, match=f"The key `{key}` may not"):
            async with serve(connection, Options(data=tmp_path, drain_secs=0), [kind]):
                pass


async def test_a_connection_without_the_keys_inbox_is_told_so(keyed):
    async with await nats.connect(keyed.url, nkeys_seed=str(keyed.keys / "operator.nk")) as connection:
        with pytest.raises(ForbiddenError, match="inbox prefix"):
            async with Client.on(connection):
                pass
