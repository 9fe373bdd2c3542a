"""The values that `${VAR}` in `[sandbox] env` gives to commands, and how they are kept out of the streams."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from headrace.config.masking import is_secret
from headrace.config.secrets import REFERENCE, expand
from headrace.messages.sandbox import SandboxPolicy
from headrace.sandbox_agents.tree.nodes import File, Node, Unread
from headrace.sandbox_agents.tree.opening import open_file
from headrace.sandbox_agents.tree.scanning import ReadLeaf, Stamp, read_leaf

_MIN_MASKED_CHARS = 8
_MIN_WITHHELD_CHARS = 16
_CHUNK_BYTES = 1 << 20
_WITHHELD = Unread("it holds a secret from `env`, which is never stored")


def masked_values(policy: SandboxPolicy) -> tuple[str, ...]:
    """Each also line by line and as JSON has it, since a diff shows it so. A short word would spoil other output."""
    parts = [part.strip() for *_, value in _given(policy) for part in (value, *value.splitlines())]
    forms = (form for part in parts for form in (part, json.dumps(part, ensure_ascii=False)[1:-1]))
    return tuple(form for form in dict.fromkeys(forms) if len(form) >= _MIN_MASKED_CHARS)


def withholding(policy: SandboxPolicy) -> ReadLeaf | None:
    """For a scan that leaves out each file with a secret. A move loses that file, so a mere value is not enough."""
    secrets = {
        os.fsencode(value)
        for name, variable, value in _given(policy)
        if len(value) >= _MIN_WITHHELD_CHARS and (is_secret(name, value) or is_secret(variable, value))
    }
    return partial(_read_unless_secret, secrets) if secrets else None


def _given(policy: SandboxPolicy) -> Iterator[tuple[str, str, str]]:
    """The name in `env`, the host's variable and its value. A path is no secret, but base64 can start with `/` too."""
    for name, text in policy.env.items():
        for found in REFERENCE.finditer(text):
            value = "" if found[1] else expand(found[0]).strip()
            is_path = value.startswith("/") and os.path.lexists(Path(*Path(value).parts[:2]))
            if value and not is_path:
                yield name, found[2], value


def _read_unless_secret(secrets: set[bytes], fd: int, folder: bytes, name: bytes, stamp: Stamp) -> Node | None:
    node = read_leaf(fd, folder, name, stamp)
    if isinstance(node, File):
        overlap, window = max(map(len, secrets)), b""
        with suppress(FileNotFoundError), open_file(name, fd) as file:
            for _ in range(0, node.size, _CHUNK_BYTES):
                window = window[-overlap:] + file.read(_CHUNK_BYTES)
                if any(secret in window for secret in secrets):
                    return _WITHHELD
    return node
