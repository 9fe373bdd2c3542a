"""The server's configuration files, as the Compose files use them."""

import os
import shutil
import subprocess

import pytest

from headrace.bus.embedded.binary import find_server
from headrace.bus.keyring import issue
from tests.support.image import ROOT

VARIABLES = {
    "LISTEN": '"127.0.0.1:4222"',
    "STORE_DIR": '"store"',
    "ROUTE_PASSWORD": '"1abc"',
    "ROUTES": '["nats://route:1abc@nats1:6222"]',
}


@pytest.mark.parametrize("name", ["nats-server.conf", "nats-cluster.conf"])
def test_a_server_takes_the_file_with_keys_and_not_without(name, tmp_path):
    folder = shutil.copytree(ROOT / "docker", tmp_path / "docker", ignore=shutil.ignore_patterns("keys"))
    check = [find_server(), "-t", "--config", folder / name, "--name", "nats1"]
    assert subprocess.run(check, env=os.environ | VARIABLES, capture_output=True).returncode
    issue(folder, "headrace", quota_bytes=1 << 30)
    issue(folder, "headrace")
    assert f'"max_file": {1 << 30}' in (folder / "accounts.conf").read_text(), "the quota stays until it is changed"
    subprocess.run(check, env=os.environ | VARIABLES, check=True)
