"""What a check's output adds to its exit status. It can only count against a check, never make it a pass."""

import re

from headrace.actors.executor.checks import spelling

_NOT_FOUND = 127
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_CUT = " bytes are left out here.]\n"
_SILENCE = "[Exit status 0.]"
_SOME_PASSED = re.compile(
    r"""\b[1-9]\d{0,9}\ (?:subtests\ )?pass(?:ed|ing)?\b
    | ^\S\ pass\ [1-9]                                  # node --test
    | ^[sxX]*\.[.sxX]*\ +\[[\ \d]{3}%\]                 # pytest -qq
    | ^ok\ (?!.*(?:\[no\ tests\ to\ run\]|\#\ (?:SKIP|TODO)))  # Go, TAP
    """,
    re.VERBOSE | re.MULTILINE,
)
_NONE_PASSED = re.compile(
    r"""^(?:=+\ )?\d+\ (?:skipped|deselected|xfailed|tests?\ collected)\b.{0,99}\ in\ \d | ^s+\ +\[100%\]   # pytest
    | ^test\ result:\ ok\.\ 0\ passed                                                                       # Cargo
    | \[no\ (?:test\ files|tests\ to\ run)\]$                                                               # Go
    | ^\S\ pass\ 0$ | ^\ *0\ pass(?:ing)?\b                                                 # node --test, Mocha, Bun
    | ^No\ test(?:s|\ files)\ found | ^\ *Tests:?\ +\d+\ (?:skipped|todo)                   # Jest, Vitest
    """,
    re.VERBOSE | re.MULTILINE,
)
_UNITTEST = re.compile(r"^Ran (\d{1,9}) tests? in \S+\n\nOK(?: \(skipped=(\d{1,9}))?", re.MULTILINE)
_NO_PROGRAM = re.compile(
    r"^\S*sh: (?:(?:line )?\d+: )?(\S{1,200}): (?:(?:command )?not found|No such file or directory)$", re.MULTILINE
)
_NO_MODULE = re.compile(r"\A\S*python[\d.]*: No module named ([\w.]{1,64})$", re.MULTILINE)


def tested_nothing(check: spelling.Recognised, output: str) -> bool:
    """Of a check that exited with 0: its runner says that no test passed, or always reports and said nothing."""
    if check.is_redirected or _CUT in output:
        return False
    if output.strip() in ("", _SILENCE):
        return spelling.always_reports(check.spelled)
    output = _COLOURS.sub("", output)
    passed = [int(ran) > int(skipped or 0) for ran, skipped in _UNITTEST.findall(output)]
    if any(passed) or _SOME_PASSED.search(output):
        return False
    return bool(passed or _NONE_PASSED.search(output))


def lacking(exit_code: int | None, output: str) -> str | None:
    """Why a check could not start, if it is for want of a program."""
    if exit_code == _NOT_FOUND and (found := _NO_PROGRAM.search(output)):
        return f"The sandbox has no program {found[1]}."
    if exit_code == 1 and (found := _NO_MODULE.match(output)):
        return f"The sandbox's Python has no module {found[1]}."
    return None
