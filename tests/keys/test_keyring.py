import asyncio
import stat

import pytest

from headrace.bus.keyring import issue
from headrace.errors import SetupError, UsageError
from tests.support.keys import KeyedServer
from tests.support.waiting import wait_for


def test_the_command_makes_private_seeds_and_prints_none(cli, tmp_path):
    printed = cli("keys", tmp_path / "keys", "--pool", "gpu", "--bridge", "Slack").stdout
    assert "headrace provision --nats URL --pool default --pool gpu --bridge slack" in printed
    assert "put the folder jetstream/$G in the place of jetstream/HEADRACE" in printed
    public = printed + "".join((tmp_path / "keys" / name).read_text() for name in ("accounts.conf", "keys.json"))
    seeds = list((tmp_path / "keys").glob("*.nk"))
    assert {"admin", "executor-gpu", "bridge-slack"} < {file.stem for file in seeds}
    for file in seeds:
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        assert file.read_text().strip() not in public
    assert "share its files" in cli("keys", tmp_path / "keys", "--pool", "private", status=2).stderr


def test_running_it_again_keeps_every_key_even_one_whose_seed_has_left(tmp_path):
    first = issue(tmp_path, "headrace", ["executor-gpu"])
    (tmp_path / "executor-gpu.nk").unlink()
    second = issue(tmp_path, "headrace", ["executor-arm"])
    assert second.new == ["executor-arm"]
    assert first.keys.items() < second.keys.items()
    assert issue(tmp_path, "headrace", remove=["executor-arm"]).keys == first.keys


def test_a_quota_is_remembered_and_is_the_accounts(tmp_path):
    async def quota():
        async with keyed.client("supervisor") as client:
            return (await client.deployment.bus.api("INFO"))["limits"]["max_storage"]

    issue(tmp_path / "keys", "headrace", quota_bytes=50 << 20)
    with KeyedServer(tmp_path) as keyed:
        keyed.provision()
        assert asyncio.run(quota()) == 50 << 20


def test_a_mistake_changes_nothing(tmp_path):
    issue(tmp_path, "headrace")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for arguments, error in [
        ({"root": "staging"}, "are for --root headrace"),
        ({"root": "headrace", "replace": ["admin", "../other"]}, "There is no key"),
        ({"root": "headrace", "remove": ["admin"]}, "use --replace admin"),
    ]:
        with pytest.raises(UsageError, match=error):
            issue(tmp_path, **arguments)
    assert before == {file: file.read_bytes() for file in tmp_path.iterdir()}
    (tmp_path / "keys.json").unlink()
    with pytest.raises(SetupError, match="would be dropped"):
        issue(tmp_path, "headrace")


def test_a_reload_adds_a_pool_and_shuts_out_a_replaced_key(tmp_path):
    async def problem(key, opening=None):
        try:
            async with (opening or keyed.client)(key):
                return ""
        except SetupError as error:
            return str(error)

    with KeyedServer(tmp_path) as keyed:
        assert "Run `headrace provision` with the admin key" in asyncio.run(problem("submitter"))
        keyed.provision()
        (keyed.keys / "old.nk").write_text((keyed.keys / "submitter.nk").read_text())
        issue(keyed.keys, "headrace", ["executor-gpu"], replace=["submitter"])
        keyed.reload()
        # A client that the reload cuts off would wait for its server to come back.
        wait_for(lambda: "refused the credentials" in asyncio.run(problem("old", keyed.connection)))
        wait_for(lambda: not asyncio.run(problem("submitter")))
        keyed.reload()
        wait_for(lambda: "The pool gpu is not provisioned" in asyncio.run(problem("executor-gpu")))
        assert keyed.provision(["gpu"]).created == ["OBJ_HEADRACE_FILES_gpu"]
        assert not asyncio.run(problem("executor-gpu"))
        again = keyed.provision()
        assert (again.created, again.pools) == ([], ["default", "gpu"])
        with pytest.raises(SetupError, match="3 replicas need a cluster"):
            keyed.provision(replicas=3)
