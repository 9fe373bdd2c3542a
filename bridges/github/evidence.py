"""What a pull request says of its checks. None of it is the model's word."""

from collections.abc import Iterable, Sequence

from headrace.bridges.github import markup
from headrace.messages.wire import Result
from headrace.snapshots.reading import shown

_BEGIN, _END = "<!-- headrace:evidence -->", "<!-- /headrace:evidence -->"
_MOST_NAMED = 10
_MOST_CHARS = 20_000
_MOST_LINES = 1000


def caveats(unchecked: Sequence[bytes], left_out: dict[bytes, str]) -> list[str]:
    lines = []
    if unchecked:
        lines.append(f"**The commit is not exactly what was checked.** It differs in {paths(unchecked)}.")
    if left_out:
        named = (f"{markup.code(shown(path))} ({why})" for path, why in left_out.items())
        lines.append(f"Changed, and left out: {_listed(list(named))}.")
    return lines


def section(result: Result, commit: str, unchecked: Sequence[bytes] | None, left_out: dict[bytes, str]) -> str:
    """`unchecked` is None if there is no list of the files that were checked."""
    lines, proof = ["### Evidence"], result.verification
    if proof is None or proof.status == "skipped":
        lines.append(f"No checks ran for commit {commit}.")
    elif unchecked == [] and proof.status == "fresh":
        lines.append(f"Verification: **fresh**. The checks passed on exactly the files of commit {commit}.")
    else:
        lines.append(f"Verification of the run's files: **{proof.status}**. The commit is {commit}.")
    if proof and proof.checks:
        lines.append("\n".join(f"- {each.status}: {' '.join(each.described().split())[:500]}" for each in proof.checks))
    if proof and proof.tests_changed:
        lines.append(f"Tests or their setup changed in this run: {_listed([*map(markup.code, proof.tests_changed)])}.")
    lines += caveats(unchecked or (), left_out)
    again = f" To hold it against a checkout: `headrace verify --run {result.run_id} --workspace .`"
    lines.append(f"From run `{result.run_id}`.{again if unchecked is not None else ''}")
    return f"{_BEGIN}\n\n{_safe(lines)}\n\n{_END}"


def answer(number: int, response: str) -> str:
    """As a quotation, so that none of it passes for the evidence. Behind the mark, a tab would change its width."""
    lines = _safe([response.expandtabs(4)]).split("\n")
    quoted = "".join(f"\n> {line}" for line in lines[:_MOST_LINES])
    return f"### The agent's answer in #{number}\n{quoted}" + "\n\n…" * (len(lines) > _MOST_LINES)


def _safe(paragraphs: Iterable[str]) -> str:
    """At most a third of what GitHub takes."""
    text, most = "\n\n".join(paragraphs), _MOST_CHARS
    while len(whole := markup.closing_nothing(markup.harmless(text[:most]))) > _MOST_CHARS:
        most //= 2
    return whole + "\n\n…" * (len(text) > most)


def renewed(body: str, fresh: str) -> str:
    """What people wrote around the old section stays."""
    before, _, rest = body.partition(_BEGIN)
    _, found, after = rest.partition(f"\n{_END}")
    return f"{before}{fresh}{after}" if found else f"{fresh}\n\n{body}"


def paths(found: Sequence[bytes]) -> str:
    return _listed([markup.code(shown(path)) for path in found])


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {more:,} more" * (more > 0)
