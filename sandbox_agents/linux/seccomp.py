"""Seccomp: from rules about system calls to the program that the kernel runs on each of them."""

import ctypes
import errno
import struct
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from headrace.sandbox_agents.linux import kernel
from headrace.sandbox_agents.linux.syscalls import AUDIT_ARCH, KNOWN, LAST_REVIEWED, NUMBERS

ALLOW = 0x7FFF0000
ASK = 0x7FC00000
"""The caller waits for the broker's answer."""

_LOAD, _AND, _JUMP_EQUAL, _JUMP_ABOVE, _RETURN = 0x20, 0x54, 0x15, 0x25, 0x06
_NUMBER_AT, _ARCH_AT, _ARGUMENTS_AT = 0, 4, 16
_SET_FILTER = 1
_SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE = 4, 8, 32


class Is(NamedTuple):
    """Holds when the low 32 bits of an argument, under the mask, have this value."""

    argument: int
    value: int
    mask: int = 0xFFFFFFFF


class Rule(NamedTuple):
    """The first rule for a call whose tests all hold decides. A call with no such rule is allowed."""

    call: str
    action: int
    tests: tuple[Is, ...] = ()


def fail(code: int) -> int:
    return 0x50000 | code


def install(rules: Iterable[Rule], *, listen: bool = False) -> int:
    """With `listen`, returns the file on which the questions of `ASK` arrive."""
    code = _compile(rules)
    buffer = ctypes.create_string_buffer(code, len(code))
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
    if listen:
        # From Linux 5.19 on, a signal need not interrupt a call that the broker is carrying out.
        with suppress(OSError):
            return kernel.call("seccomp", _SET_FILTER, _SPEC_ALLOW | _NEW_LISTENER | _WAIT_KILLABLE, program)
    return kernel.call("seccomp", _SET_FILTER, _SPEC_ALLOW | (_NEW_LISTENER if listen else 0), program)


def _compile(rules: Iterable[Rule]) -> bytes:
    blocks: dict[int, list[bytes]] = {}
    for rule in rules:
        assert rule.call in KNOWN, rule.call
        if rule.call in NUMBERS:
            blocks.setdefault(NUMBERS[rule.call], []).extend(_steps(rule))
    # Another architecture's calls have other numbers, and would pass by every rule.
    missing = _step(_RETURN, fail(errno.ENOSYS))
    steps = [_step(_LOAD, _ARCH_AT), _step(_JUMP_EQUAL, AUDIT_ARCH, if_true=1), missing]
    steps += [_step(_LOAD, _NUMBER_AT), _step(_JUMP_ABOVE, LAST_REVIEWED, if_false=1), missing]
    for number, block in blocks.items():
        steps += [_step(_JUMP_EQUAL, number, if_false=len(block) + 1), *block, _step(_RETURN, ALLOW)]
    return b"".join([*steps, _step(_RETURN, ALLOW)])


def _steps(rule: Rule) -> list[bytes]:
    steps = [_step(_RETURN, rule.action)]
    for test in rule.tests:
        load = _step(_LOAD, _ARGUMENTS_AT + 8 * test.argument)
        steps = [load, _step(_AND, test.mask), _step(_JUMP_EQUAL, test.value, if_false=len(steps)), *steps]
    return steps


def _step(operation: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return struct.pack("HBBI", operation, if_true, if_false, value & 0xFFFFFFFF)
