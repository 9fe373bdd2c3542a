"""Telling whether two failures are the same one."""

import re

from headrace import ids

_PASSING = re.compile(
    r"""\x1b\[[0-9;]*[A-Za-z]
    | \b\d[\d.]{0,20}\ ?(?:[nuµm]?s|secs?|seconds?|m|min)\b | duration\w{0,8}:?\ [\d.]+
    | \d{4}-\d\d-\d\d | \d\d?[:_]\d\d[:_]\d\d(?:[.,_]\d+)?
    | 0x[0-9a-f]{6,} | \b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b
    | /tmp/[^\s'"]+ | \b(?:pid|goroutine|seed)[\ =:]{1,3}\d+ | \(node:\d+\) | (?<=')\ \(\d+\)(?=\ panicked)
    | (?:localhost|127\.0\.0\.1):\d+ | ={4,} | -{4,}""",
    re.VERBOSE | re.IGNORECASE,
)


def signature(exit_code: int, output: str) -> str:
    """Times, addresses, temporary names and the order of lines differ from run to run, and so are left out."""
    lines = sorted(line.strip() for line in _PASSING.sub("", output).splitlines())
    return ids.digest("\n".join([str(exit_code), *lines]).encode())[:16]
