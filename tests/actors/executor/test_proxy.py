"""The proxy, used by real programs in a sandbox. Its resolver knows only the test's own servers."""

import io
import json
import subprocess
import tarfile
import zipfile
from base64 import b64encode
from ipaddress import ip_address

import pytest

from headrace.actors.executor.proxy.destinations import is_public
from headrace.errors import SetupError
from headrace.messages.sandbox import Credential
from tests.sandbox_agents.programs import needs
from tests.support.sandboxes import open_sandboxes
from tests.support.web import web  # noqa: F401

# ruff: noqa: F811
TOKEN = "only-for-the-proxy"
BASIC = "Basic " + b64encode(f"robot:{TOKEN}".encode()).decode()


@pytest.fixture(scope="module")
def box(web):
    needs("curl")
    credentials = {
        "api": Credential(web.api, "${TEST_TOKEN}", username="robot"),
        "forged": Credential(web.forged, "${TEST_TOKEN}", header="X-Key"),
    }
    hosts = (*web.listed(web.site, web.api.upper(), web.other, web.forged), "*.missing.test")
    with open_sandboxes(variables={"TEST_TOKEN": TOKEN}, allow_hosts=hosts, credentials=credentials) as sandboxes:
        yield lambda command, **wish: sandboxes(command, **{"allow_hosts": hosts, "credentials": credentials} | wish)


@pytest.fixture(autouse=True)
def forget(web):
    web.requests.clear()
    web.lookups.clear()


def test_an_unlisted_host_or_port_is_refused_without_a_lookup(box, web):
    for address in ("http://unlisted.test/", "https://site.test:1/", "https://missing.test/"):
        assert "tell the user which host you need" in box(f"curl -s {address}").text
    assert web.lookups == []
    assert "found no address for a.missing.test" in box("curl -s https://a.missing.test/").text


def test_a_listed_name_that_leads_to_an_unlisted_private_address_is_refused(box, web):
    done = box(f"curl -s http://{web.site}/hello", run="names", allow_hosts=(web.site,), credentials={})
    assert "leads to 127.0.0.1, which is not a public address" in done.text
    assert web.requests == []


def test_which_addresses_are_public():
    inner = "127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.0.9 100.64.0.1 224.0.0.1 :: ::1 fe80::1 fd00::1"
    wrapped = "::ffff:127.0.0.1 ::10.0.0.1 64:ff9b::10.0.0.1 2002:a00:1:: fec0::1 ff02::1"
    assert [each for each in f"{inner} {wrapped}".split() if is_public(ip_address(each))] == []
    assert all(is_public(ip_address(each)) for each in ("11.0.0.1", "2600::1", "64:ff9b::11.0.0.1"))


def test_a_name_is_looked_up_once_for_a_connection_which_is_kept(box, web):
    assert box(f"curl -s https://{web.api}/hello https://{web.api}/hello").text == "hello\n" * 2
    assert web.lookups == ["api.test"]


def test_a_credential_replaces_the_commands_own_and_goes_to_no_other_host(box, web):
    box(f"curl -s -H 'authorization: mine' -H 'Host: other.test' https://{web.api}/hello")
    assert (web.header("Authorization"), web.header("Host")) == ([BASIC], [web.api])
    assert box(f"curl -sL --location-trusted https://{web.api}/to/https://{web.other}/hello").text == "hello\n"
    assert (web.header("Authorization"), web.header("Host")) == (None, [web.other])
    assert box(f"curl -s https://{web.api}/hello", run="without", credentials={}).text.startswith("[Exit status 60")


def test_a_credential_is_not_sent_in_the_clear_or_to_a_forged_host_or_to_be_echoed(box, web):
    assert "its certificate is not valid" in box(f"curl -sk https://{web.forged}/hello").text
    assert "could reveal it" in box(f"curl -s -X TRACE https://{web.api}/").text
    assert web.requests == []
    credentials = {"site": Credential(web.site, "${TEST_TOKEN}")}
    policy = {"allow_hosts": web.listed(web.site), "credentials": credentials}
    with open_sandboxes(variables={"TEST_TOKEN": TOKEN}, **policy) as plain:
        assert plain(f"curl -s http://{web.site}/hello", **policy).text == "hello\n"
    assert web.header("Authorization") is None


def test_large_bodies_pass_both_ways(box, web):
    (web.root / "large").write_bytes(bytes(8 << 20))
    for base in (f"http://{web.site}", f"https://{web.api}", f"https://{web.other}"):
        assert box(f"curl -s {base}/large | curl -s --data-binary @- {base}/count").text == str(8 << 20)


def test_git_pip_and_npm_get_what_needs_the_credential(box, web):
    needs("git")
    needs("npm")
    (private := web.root / "private").mkdir()
    base = f"https://{web.api}/private"
    identity = "-c user.name=a -c user.email=a@a.test"
    script = f"git init -q a; git -C a {identity} commit -qm one --allow-empty; git clone -q --bare a a.git"
    subprocess.run(f"{script}; git -C a.git update-server-info", shell=True, cwd=private, check=True)
    assert box(f"git clone -q {base}/a.git && git -C a log --format=%s").text == "one\n"

    (index := private / "simple/tiny").mkdir(parents=True)
    with zipfile.ZipFile(index / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    pip = f"python3 -m pip install -q --disable-pip-version-check --target lib -i {base}/simple tiny"
    assert (done := box(f"{pip} && test -f lib/tiny.py")).exit_code == 0, done.text

    manifest = {"name": "tiny", "version": "1.0.0"}
    with tarfile.open(private / "tiny.tgz", "w:gz") as archive:
        entry, content = tarfile.TarInfo("package/package.json"), json.dumps(manifest).encode()
        entry.size = len(content)
        archive.addfile(entry, io.BytesIO(content))
    versions = {"1.0.0": manifest | {"dist": {"tarball": f"{base}/tiny.tgz"}}}
    (private / "tiny").write_text(json.dumps({"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": versions}))
    npm = f"npm install --fetch-retries 0 --no-audit --no-update-notifier --registry {base}/ tiny"
    assert (done := box(f"{npm} && test -d node_modules/tiny")).exit_code == 0, done.text
    assert {headers["Authorization"] for *_, headers in web.requests} == {BASIC}


def test_an_executor_does_not_start_where_commands_could_not_reach_the_proxy(web):
    poor = open_sandboxes(namespaces=False, denied=["pidfd_getfd"], allow_hosts=(web.site,))
    with pytest.raises(SetupError, match="cannot reach the proxy"), poor:
        pass
