import json
import os
import signal
import socket
import stat

import nats
import psutil
import pytest

from headrace import BlockingClient, Client
from headrace.bus.embedded import EmbeddedServer
from headrace.bus.embedded.binary import find_server
from headrace.errors import SetupError
from tests.support.waiting import is_gone, wait_for

UP = ("up", "--without", "executor", "--model", "openai/scripted")


@pytest.mark.asyncio
async def test_it_syncs_every_write_listens_on_loopback_and_wants_its_key(tmp_path):
    with EmbeddedServer(tmp_path / "my données") as server:
        assert json.loads((server.folder / "server.conf").read_text())["jetstream"]["sync_interval"] == "always"
        listening = [each.laddr.ip for each in psutil.Process(server.pid).net_connections() if each.status == "LISTEN"]
        assert listening == ["127.0.0.1"]
        assert stat.S_IMODE(server.seed_file.stat().st_mode) == 0o600
        with pytest.raises(nats.errors.Error, match="Authorization"):
            await nats.connect(server.url, allow_reconnect=False)
        await (await nats.connect(server.url, nkeys_seed_str=server.seed)).close()


def test_it_lives_until_its_last_user_is_killed(cli, model, tmp_path):
    model.script = ["Here."]
    first, second = (cli.serve(*UP, "--data", tmp_path / "data") for _ in range(2))
    pid = EmbeddedServer(tmp_path / "data").pid
    keeper = psutil.Process(pid).ppid()
    first.kill()
    assert cli("submit", "Anyone?", "--wait", "--data", tmp_path / "data").stdout == "Here.\n"
    assert not is_gone(pid)
    second.kill()
    wait_for(lambda: is_gone(pid) and is_gone(keeper))


@pytest.mark.parametrize("victim", ["server", "keeper"])
def test_its_users_start_it_again_when_it_is_killed(cli, model, tmp_path, victim):
    model.script = ["Here."]
    cli.serve(*UP, "--data", tmp_path / "data")
    with BlockingClient.connect(data=tmp_path / "data") as client:
        before = client.run("Before.", 30)
        pid = EmbeddedServer(tmp_path / "data").pid
        os.kill(pid if victim == "server" else psutil.Process(pid).ppid(), signal.SIGKILL)
        wait_for(lambda: is_gone(pid))
        assert client.run("After.", 60).response == "Here."
        assert client.result(before.task_id) == before


def test_it_moves_to_another_port_when_its_own_is_taken(tmp_path):
    with EmbeddedServer(tmp_path) as server:
        url = server.url
    server.wait_until_stopped()
    with socket.create_server(("127.0.0.1", int(url.rpartition(":")[2]))), EmbeddedServer(tmp_path) as server:
        assert server.url != url


@pytest.mark.asyncio
async def test_its_users_follow_it_to_another_port(tmp_path):
    server = EmbeddedServer(tmp_path)
    async with Client.at(server) as client:
        url = server.url
        os.kill(server.pid, signal.SIGKILL)
        server.wait_until_stopped()
        with wait_for(lambda: taken(url)):
            assert await client.runs() == []
            assert server.url != url


def taken(url):
    """The port, held by a socket that accepts nobody."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        holder.bind(("127.0.0.1", int(url.rpartition(":")[2])))
    except OSError:
        return holder.close()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
    return holder


def test_a_user_who_comes_as_the_last_one_leaves_gets_a_server(tmp_path):
    for _ in range(10):
        with BlockingClient.connect(data=tmp_path) as client:
            assert client.runs() == []


@pytest.mark.parametrize(("version", "used"), [("2.9.10", False), ("2.10.27", True)])
def test_the_program_on_path_is_preferred_if_it_is_new_enough(tmp_path, monkeypatch, version, used):
    program = tmp_path / "nats-server"
    program.write_text(f"#!/bin/sh\necho 'nats-server: v{version}'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert (find_server() == program) is used


def test_a_server_that_cannot_start_is_explained(tmp_path):
    (tmp_path / "nats").mkdir()
    (tmp_path / "nats" / "jetstream").touch()
    with pytest.raises(SetupError, match=r"did not start: .*storage directory"), EmbeddedServer(tmp_path):
        pass
