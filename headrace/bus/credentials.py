"""How a process signs in to NATS, from its URL and its environment. No error repeats a secret."""

import os
import re
from base64 import b32decode
from binascii import crc_hqx
from hashlib import sha256
from pathlib import Path
from typing import Any

import nkeys

from headrace.env_files import NKEY_SEED
from headrace.errors import SetupError

_METHODS = ("NATS_NKEY_SEED", "NATS_NKEY", "NATS_CREDS", "NATS_TOKEN", "NATS_USERNAME")
_JWT = re.compile(r"BEGIN NATS USER JWT-+\s+(\S+)")
_MAX_FILE_BYTES = 1 << 20

Options = dict[str, Any]
"""Keyword arguments of nats-py's `connect`."""


def sign_in(*, in_url: bool) -> Options:
    """`in_url` says that the URL has a password or a token."""
    if bool(_value("NATS_USERNAME")) != bool(_value("NATS_PASSWORD")):
        raise SetupError("NATS_USERNAME and NATS_PASSWORD go together. Set both, or neither.")
    given = [name for name in _METHODS if _value(name)]
    if len(named := given + ["the URL"] * in_url) > 1:
        raise SetupError(f"There are credentials for NATS in {' and in '.join(named)}. Give only one method.")
    match given:
        case ["NATS_NKEY_SEED"]:
            problem = "NATS_NKEY_SEED is not an NKey seed. Give the seed itself, or name its file with NATS_NKEY."
            return _with_seed(_checked(_value("NATS_NKEY_SEED"), problem))
        case ["NATS_NKEY"]:
            problem = "The file that NATS_NKEY names holds no NKey seed. Name a .nk file from `headrace keys`."
            return _with_seed(_checked(_read("NATS_NKEY"), problem))
        case ["NATS_CREDS"]:
            return _with_credentials(_read("NATS_CREDS"))
        case ["NATS_TOKEN"]:
            return {"token": _value("NATS_TOKEN")}
        case ["NATS_USERNAME"]:
            return {"user": _value("NATS_USERNAME"), "password": os.environ["NATS_PASSWORD"]}
        case _:
            return {}


def encryption() -> Options:
    """Any of the variables makes TLS a must, as a tls:// URL does."""
    authority, certificate, key = map(_value, ("NATS_CA", "NATS_CERT", "NATS_KEY"))
    if key and not certificate:
        raise SetupError("NATS_KEY is the private key of a TLS certificate, and needs NATS_CERT. An NKey is NATS_NKEY.")
    if not (authority or certificate):
        return {}
    import ssl

    what = "NATS_CA does not name a PEM file of certificates"
    try:
        context = ssl.create_default_context(cafile=authority or None)
        what = "NATS_CERT and NATS_KEY do not name a PEM certificate and its unencrypted key"
        if certificate:
            context.load_cert_chain(certificate, key or None, password="")
    except OSError as error:
        raise SetupError(f"{what}: {error.strerror}.") from None
    return {"tls": context}


def seed_in(text: str) -> str | None:
    """The user's seed in a file's text, unless its checksum fails."""
    if not (found := NKEY_SEED.search(text)):
        return None
    raw = b32decode(found[0] + "======")
    return found[0] if crc_hqx(raw[:-2], 0) == int.from_bytes(raw[-2:], "little") else None


def new_seed() -> str:
    return str(nkeys.encode_seed(os.urandom(32), nkeys.PREFIX_BYTE_USER).decode())


def public_key(seed: str) -> str:
    return str(nkeys.from_seed(seed.encode()).public_key.decode())


def inbox_prefix(public: str) -> str:
    """Where the replies to one key go. No other key may listen there."""
    return f"_INBOX.{sha256(public.encode()).hexdigest()[:16]}"


def _with_seed(seed: str) -> Options:
    return {"nkeys_seed_str": seed, "inbox_prefix": inbox_prefix(public_key(seed))}


def _with_credentials(text: str) -> Options:
    problem = "The file that NATS_CREDS names is not a credentials file, with a user's JWT and seed."
    seed, jwt = _checked(text.partition("BEGIN USER NKEY SEED")[2], problem), _JWT.search(text)
    if not jwt:
        raise SetupError(problem)
    from nats.aio.client import RawCredentials  # The embedded server starts before nats-py is loaded.

    # Written anew, since nats-py never returns from a file that is not exactly so.
    clean = f"-----BEGIN NATS USER JWT-----\n{jwt[1]}\n-----BEGIN USER NKEY SEED-----\n{seed}\n"
    return {"user_credentials": RawCredentials(clean), "inbox_prefix": inbox_prefix(public_key(seed))}


def _checked(text: str, problem: str) -> str:
    if seed := seed_in(text):
        return seed
    raise SetupError(problem)


def _read(variable: str) -> str:
    try:
        with Path(_value(variable)).expanduser().open("rb") as file:
            return file.read(_MAX_FILE_BYTES).replace(b"\0", b"").decode(errors="replace")  # UTF-16 reads so too.
    except OSError as error:
        # Without the value, which may be a secret given in place of a path.
        raise SetupError(f"The file that {variable} names cannot be read: {error.strerror}. Give its path.") from None


def _value(variable: str) -> str:
    return os.environ.get(variable, "").strip()
