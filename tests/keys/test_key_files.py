"""`headrace keys keys` puts seeds in the working directory, which is also where runs start from."""

import io
import tarfile

import pytest

from headrace.agent.folder import load_agent
from headrace.bus.keyring import issue
from headrace.client.folders import pack_folder
from tests.support.sandboxes import open_sandboxes


def fill(folder):
    issue(folder, "headrace")
    (folder / ".gitignore").unlink()
    (folder / "user.creds").write_text(f"-----BEGIN USER NKEY SEED-----\n{(folder / 'up.nk').read_text()}")
    (folder / "scene.nk").write_text("Root {}\n")


@pytest.mark.parametrize("pack", [lambda agent: load_agent(agent).seed, lambda agent: pack_folder(agent / "context")])
def test_a_seed_is_not_sent_with_a_folder(make_agent, pack):
    fill((agent := make_agent()) / "context")
    with tarfile.open(fileobj=io.BytesIO(pack(agent))) as archive:
        assert sorted(archive.getnames()) == ["accounts.conf", "keys.json", "scene.nk"]


def test_in_place_a_command_cannot_read_a_seed():
    with open_sandboxes() as box:
        if box.portal.call(box.link.host).no_namespaces:
            pytest.skip("this host refuses namespaces")
        fill(box.root / "project/keys")
        assert box("cat keys/*.nk keys/*.creds", in_place=True).text == "Root {}\n"
