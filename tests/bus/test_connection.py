import re

import nats
import pytest

from headrace import Client
from headrace.bus import jetstream
from headrace.errors import SetupError, UnavailableError
from tests.support.processes import free_port
from tests.support.relay import relay_to

pytestmark = pytest.mark.asyncio


async def refusal(url):
    with pytest.raises(SetupError) as caught:
        async with Client.connect(url):
            pass
    return str(caught.value)


async def test_a_server_that_is_down_is_named_without_its_password():
    port = free_port()
    message = await refusal(f"nats://me:hunter2@127.0.0.1:{port}")
    assert f"No NATS server answers at nats://127.0.0.1:{port}: Connection refused" in message
    assert "hunter2" not in message
    assert "hun" not in await refusal(f"nats://me:hun,ter2@127.0.0.1:{port}")


async def test_a_url_that_is_none_is_explained():
    assert "NATS_URL" in await refusal("nats://127.0.0.1:port")


async def test_wrong_credentials_are_named(make_server, monkeypatch):
    server = make_server(authorization={"user": "me", "password": "right"})
    assert "refused the credentials" in await refusal(server.url.replace("//", "//me:wrong@"))
    async with Client.connect(server.url.replace("//", "//me:right@")) as client:
        assert await client.runs() == []
    monkeypatch.setenv("NATS_NKEY_SEED", "/path/to/seed")
    assert "not an NKey seed" in await refusal(server.url)


async def test_a_server_without_jetstream_is_explained(make_server):
    assert "has no JetStream" in await refusal(make_server(jetstream="disabled").url)


async def test_a_server_with_too_small_a_payload_is_explained(make_server):
    assert "max_payload is 65,536" in await refusal(make_server(max_payload=65536).url)


async def test_a_server_that_is_full_is_explained_and_waited_for(make_server, tmp_path, caplog):
    server = make_server(jetstream={"store_dir": str(tmp_path / "small"), "max_file_store": 1 << 20})
    async with Client.connect(server.url) as client:
        client.deployment.bus.patience_secs = 3.5
        with pytest.raises(UnavailableError, match="may be full"):
            await client.submit("x" * (4 << 20))
    assert "JetStream takes no work" in caplog.text


async def test_a_partition_is_not_taken_for_a_full_disk(server, monkeypatch):
    monkeypatch.setattr("headrace.bus.requests.REQUEST_TIMEOUT_SECS", 0.1)
    pinging = {"ping_interval": 0.01, "max_outstanding_pings": 10_000}
    async with relay_to(server.port) as relay, await nats.connect(relay.url, **pinging) as connection:
        bus = jetstream.Bus(connection, patience_secs=0.2)
        await bus.open()
        relay.to_client = lambda data: b""
        with pytest.raises(UnavailableError, match="network to it may be down"):
            await bus.api("INFO")


async def test_the_client_goes_where_the_commands_do(server, monkeypatch, tmp_path):
    with pytest.raises(SetupError, match="There is no folder"):
        Client.connect(agent=tmp_path / "misspelt")
    monkeypatch.setenv("HEADRACE_ROOT", "staging")
    async with Client.connect(server.url) as client:
        assert client.deployment.names.tasks == "staging.tasks"


async def test_a_server_that_is_too_old_is_explained(server):
    async with relay_to(server.port) as relay:
        relay.to_client = lambda data: re.sub(rb'"version":"[^"]*"', b'"version":"2.9.10"', data)
        assert "is version 2.9.10, and Headrace needs 2.10 or newer" in await refusal(relay.url)


async def test_a_client_does_not_wait_for_ever_on_a_server_that_went_away(server):
    async with Client.connect(server.url) as client:
        client.deployment.bus.patience_secs = 0.2
        server.kill()
        with pytest.raises(UnavailableError, match="Check that it is running"):
            await client.submit("Hello.")


async def test_deployments_with_different_roots_share_nothing(server):
    async with Client.connect(server.url) as one, Client.connect(server.url, root="staging") as other:
        await other.submit("Hello.")
        jetstream = one.connection.jetstream()
        assert (await jetstream.stream_info("STAGING_TASKS")).state.messages == 1
        assert (await jetstream.stream_info("HEADRACE_TASKS")).state.messages == 0
