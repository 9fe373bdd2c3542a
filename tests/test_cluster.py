"""Three real servers under load, and the loss of the one that leads.

`HEADRACE_TEST_ROUNDS=12` turns this into a soak: the leaders of other streams go too, killed and frozen by turns.
"""

import os
from collections import Counter
from itertools import count

import pytest

from headrace import BlockingClient
from headrace.bus.connection import connect
from headrace.bus.jetstream import Bus
from headrace.bus.requests import RefusedError
from headrace.messages.entries import Unknown
from headrace.store.deployment import open_bus
from headrace.store.provisioning import provision
from headrace.testing import call
from tests.support.cluster import Cluster
from tests.support.waiting import bodies, lines, wait_for

ROUNDS = int(os.environ.get("HEADRACE_TEST_ROUNDS", "1"))
VICTIMS = ("HEADRACE_TASKS", "HEADRACE_RUNS_0", "HEADRACE_INDEX", "HEADRACE_RESULTS", "OBJ_HEADRACE_BODIES")
VICTIMS += ("HEADRACE_SCHEDULES",)
AT_ONCE = 12
STEPS = 4
LARGE = 300_000
SCHEDULE = '[[schedules]]\nname = "s"\nprompt = "Fired."\noverlap = "allow"\n'


@pytest.mark.asyncio
async def test_provisioning_waits_until_a_new_cluster_knows_its_servers(server, monkeypatch):
    refusals, api = [RefusedError(10005, "no suitable peers for placement")] * 2, Bus.api

    async def forming(bus, operation, request=None):
        if refusals and operation.startswith("STREAM.CREATE"):
            raise refusals.pop()
        return await api(bus, operation, request)

    monkeypatch.setattr(Bus, "api", forming)
    monkeypatch.setattr(Bus, "clustered", True)
    async with await connect(server.url) as connection, open_bus(connection) as bus:
        assert "HEADRACE_TASKS" in (await provision(bus, "headrace")).created
    assert not refusals


def is_fired(request):
    return request.texts("user")[0].endswith("Fired.")


def test_losing_a_leader_under_load_loses_no_task_and_repeats_no_command(cli, model, agent, tmp_path, monkeypatch):
    # Not in a workspace, which can be put back to an earlier state.
    notes, outside = tmp_path / "notes", tmp_path / "outside"
    outside.mkdir()
    (agent / "headrace.toml").write_text(f'{SCHEDULE}[sandbox]\nwritable_roots = ["{outside}"]\n')

    def script(request):
        task, step = request.texts("user")[0].split()[0], request.step
        if step == STEPS or is_fired(request):
            return f"Did {task}."
        if step % 2:
            return call("note", path=str(notes), text=f"{task}.{step}")
        return call("bash", command=f"echo {task}.{step} | tee -a {outside}/log file")

    model.script = script
    with Cluster(tmp_path, keys=True) as cluster:
        cluster.keyed.provision(replicas=3)
        assert {stream["config"]["num_replicas"] for stream in cluster.nodes[0].streams().values()} == {3}
        actors = []
        for name in "ab":
            cli.env |= cluster.keyed.env("up")
            actors += [
                cli.spawn("actor", "supervisor,model,host,scheduler", "--agent", agent, "--model", "openai/scripted")
            ]
            cli.env |= cluster.keyed.env("executor-default")
            actors += [cli.spawn("actor", "executor", "--agent", agent, "--data", tmp_path / name)]
        for process in actors:
            cli.ready(process)

        monkeypatch.setenv("NATS_NKEY", cluster.keyed.env("operator")["NATS_NKEY"])
        with BlockingClient.connect(cluster.url) as client:
            names, accepted, results = count(), [], {}

            def top_up():
                while len(accepted) - len(results) < AT_ONCE:
                    task = f"t{(number := next(names))}"
                    client.submit(f"{task} {'x' * (LARGE if number % 8 == 0 else 0)}", task_id=task)
                    accepted.append(task)

            def work(tasks):
                """Keep the cluster busy until so many more have ended, and leave it busy."""
                for _ in range(tasks):
                    top_up()
                    task = accepted[len(results)]
                    results[task] = client.wait(task, 60)
                top_up()

            for number in range(ROUNDS):
                cluster.heal()
                work(AT_ONCE // 2)
                leader = cluster.leader(VICTIMS[number % len(VICTIMS)])
                for each in "abc":
                    client.trigger("s", trigger_id=f"{number}{each}", wait_secs=0)
                if number % 2:
                    with leader.frozen():
                        work(AT_ONCE + 1)
                else:
                    leader.kill()
                    work(AT_ONCE + 1)
            results |= {task: client.wait(task, 60) for task in accepted}
            wait_for(lambda: [each.state for each in client.firings("s", limit=1000)] == ["completed"] * 3 * ROUNDS)
            assert len(client.runs(10_000)) == len(accepted) + 3 * ROUNDS

            assert {task: (result.state, result.response, result.error) for task, result in results.items()} == {
                task: ("completed", f"Did {task}.", None) for task in accepted
            }
            ran = Counter(lines(notes) + lines(outside / "log"))
            assert max(ran.values()) == 1
            # An election that outlasts a worker's patience stops its call. The model is then told so.
            for task, result in results.items():
                unknown = {int(outcome.call.split(".")[0]) - 1 for outcome in bodies(client, result.run_id, Unknown)}
                assert {step for step in range(STEPS) if f"{task}.{step}" not in ran} <= unknown
            calls = sum(not is_fired(request) for request in model.requests)
            assert calls - len(accepted) * (STEPS + 1) <= AT_ONCE * ROUNDS, "only calls in flight repeat"
        assert all(process.poll() is None for process in actors)
