"""Each way to sign in, against a server that demands it."""

import base64
import json
import os
import subprocess

import nkeys
import pytest

from headrace import Client
from headrace.bus.credentials import new_seed, public_key
from headrace.bus.grants import ForbiddenError
from headrace.errors import SetupError

pytestmark = pytest.mark.asyncio

SEED = new_seed()


@pytest.fixture
def problem(monkeypatch):
    """What goes wrong with these variables, if anything."""

    async def submit(url, **variables):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(f"NATS_{name}", str(value))
            try:
                async with Client.connect(url) as client:
                    await client.submit("Hello.")
            except SetupError as error:
                return str(error)
        return None

    return submit


async def test_a_token_and_a_password(make_server, problem):
    by_token = make_server(authorization={"token": "right"}).url
    by_password = make_server(authorization={"user": "me", "password": "a@b,c"}).url
    assert await problem(by_token, TOKEN="right") is None
    assert await problem(by_password, USERNAME="me", PASSWORD="a@b,c") is None
    assert "refused the credentials" in (said := await problem(by_token, TOKEN="hunter2")) and "hunter2" not in said
    assert "go together" in await problem(by_password, USERNAME="me")


async def test_a_seed_and_its_file_however_it_was_saved(make_server, problem, tmp_path):
    url, file = make_server(authorization={"users": [{"nkey": public_key(SEED)}]}).url, tmp_path / "user.nk"
    assert await problem(url, NKEY_SEED=SEED) is None
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        file.write_text(f"{SEED}\r\n", encoding)
        assert await problem(url, NKEY=file) is None
    mistyped = SEED[:20] + ("A" if SEED[20] != "A" else "B") + SEED[21:]
    assert "not an NKey seed" in await problem(url, NKEY_SEED=mistyped)
    assert "cannot be read" in (said := await problem(url, NKEY=SEED)) and SEED not in said


async def test_two_methods_are_an_error(server, problem):
    assert "in NATS_NKEY_SEED and in NATS_TOKEN" in await problem(server.url, NKEY_SEED=SEED, TOKEN="t")
    assert "in NATS_TOKEN and in the URL" in await problem(server.url.replace("//", "//me:secret@"), TOKEN="t")


def pair(prefix):
    return nkeys.from_seed(nkeys.encode_seed(os.urandom(32), prefix))


def jwt(issuer, subject, **claims):
    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    body = {"iat": 1, "iss": issuer.public_key.decode(), "sub": subject, "nats": {"version": 2, **claims}}
    signed = b".".join(encoded(json.dumps(part).encode()) for part in ({"typ": "JWT", "alg": "ed25519-nkey"}, body))
    return (signed + b"." + encoded(issuer.sign(signed))).decode()


async def test_a_credentials_file(make_server, problem, tmp_path):
    operator, system, account = map(pair, [nkeys.PREFIX_BYTE_OPERATOR, *[nkeys.PREFIX_BYTE_ACCOUNT] * 2])
    unlimited = dict.fromkeys(("subs", "data", "payload"), -1)
    limits = {**unlimited, "conn": -1, "imports": -1, "exports": -1}
    storage = dict.fromkeys(("mem_storage", "disk_storage", "streams", "consumer"), -1)
    accounts = {system.public_key.decode(): limits, account.public_key.decode(): limits | storage}
    server = make_server(
        operator=jwt(operator, operator.public_key.decode(), type="operator"),
        system_account=system.public_key.decode(),
        resolver="MEMORY",
        resolver_preload={key: jwt(operator, key, type="account", limits=each) for key, each in accounts.items()},
    )
    user, file = jwt(account, public_key(SEED), type="user", **unlimited), tmp_path / "user.creds"
    parts = [("NATS USER JWT", user), ("USER NKEY SEED", SEED)]
    file.write_text("".join(f"-----BEGIN {name}-----\r\n{text}\r\n------END {name}------\r\n" for name, text in parts))
    assert await problem(server.url, CREDS=file) is None
    file.write_text(SEED)
    assert "not a credentials file" in await problem(server.url, CREDS=file)


async def test_tls_with_an_authority_and_a_client_certificate(make_server, server, problem, tmp_path):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -days 2"
    extensions = "-addext subjectAltName=IP:127.0.0.1 -addext keyUsage=digitalSignature,keyCertSign"
    subprocess.run([*f"{request} {extensions}".split(), "-keyout", key, "-out", certificate], check=True)
    files = {"cert_file": str(certificate), "key_file": str(key), "ca_file": str(certificate)}
    url = make_server(tls={**files, "verify": True}).url
    assert await problem(url, CA=certificate, CERT=certificate, KEY=key) is None
    assert "Set NATS_CA" in await problem(url, CERT=certificate, KEY=key)
    assert "Set NATS_CERT and NATS_KEY" in await problem(url, CA=certificate)
    assert "NATS_CA does not name a PEM file" in await problem(url, CA=key)
    assert "offers no TLS" in await problem(server.url, CA=certificate)
    assert "offers no TLS" in await problem(server.url.replace("nats:", "tls:"))


@pytest.mark.parametrize("also_denied", [[], ["$SYS.>"]], ids=["known beforehand", "learnt from the refusal"])
async def test_permissions_written_by_hand_give_an_error_too(make_server, monkeypatch, also_denied):
    monkeypatch.setattr("headrace.bus.requests.REQUEST_TIMEOUT_SECS", 0.5)
    user = {"user": "me", "password": "p", "permissions": {"publish": {"deny": ["headrace.tasks", *also_denied]}}}
    async with Client.connect(make_server(authorization={"users": [user]}).url.replace("//", "//me:p@")) as client:
        with pytest.raises(ForbiddenError, match=r"does not let these credentials use headrace\.tasks"):
            await client.submit("Hello.")
