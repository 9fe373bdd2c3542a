"""Headrace's own identifiers. Ids from users and providers are hashed before they name anything."""

import re
from hashlib import sha256

from blake3 import blake3

from headrace.errors import UsageError

NAME_PATTERN = r"\A[a-z0-9][a-z0-9_-]{0,63}\Z"
"""Roots, pools and agents: their names are subject tokens, and parts of stream and consumer names."""
NAME_RULE = "up to 64 lower-case letters, digits, '-' and '_', starting with a letter or digit"

_FAMILY_DIGITS = 8
_RUN_ID = re.compile(r"[0-9a-f]{20}")


def key(foreign_id: str) -> str:
    """A token for an outside id. SHA-256, because every language's standard library has it."""
    return sha256(foreign_id.encode()).hexdigest()[:32]


def new_run_id(task_id: str) -> str:
    """The id of the run that this task opens."""
    return key(task_id)[:20]


def child_run_id(parent: str, call: str) -> str:
    """It starts like its parent's, which puts a family on one shard."""
    return parent[:_FAMILY_DIGITS] + key(f"{parent} {call}")[: 20 - _FAMILY_DIGITS]


def same_family(run: str, other: str) -> bool:
    return run[:_FAMILY_DIGITS] == other[:_FAMILY_DIGITS]


def is_run_id(text: str) -> bool:
    return _RUN_ID.fullmatch(text) is not None


def digest(content: bytes) -> str:
    """The address of stored content."""
    return blake3(content).hexdigest()


def checked_name(what: str, name: str) -> str:
    if not re.match(NAME_PATTERN, name):
        raise UsageError(f"{name!r} cannot name {what}: use {NAME_RULE}.")
    return name
