"""Executors in network namespaces of their own, each with its own disk. The failover benchmark stages the faults."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.hosts import NoHostsError, world


def test_a_run_outlasts_the_loss_of_its_host_and_a_partition_that_heals():
    try:
        world()
    except NoHostsError as error:
        pytest.skip(str(error))
    options = ["--rounds=1", "--files=20", "--fault=kill", "--fault=partition", "--json"]
    command = [sys.executable, "-m", "benchmarks.failover", *options]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    killed, parted = json.loads(done.stdout)
    for seen in (killed, parted):
        lost, *_, heir = seen["outcomes"]
        assert lost != heir
        assert seen["outcomes"] == [lost, lost, "unknown", heir, heir], "the lost host stored nothing more"
        assert seen["digests"] == seen["digests"][:1] * 3
        assert seen["commands_run"] == [f"{lost} 0", f"{lost} 1", f"{lost} 2", f"{heir} 3", f"{heir} 5"]
        assert seen["claims"] == 5
