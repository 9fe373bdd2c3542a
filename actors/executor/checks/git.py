"""What Git says of a workspace. None of these commands compares contents, so no filter runs and no index is written."""

import asyncio
import os
import time
from dataclasses import dataclass

from headrace import ids
from headrace.actors.executor.checks.scripts import output_of
from headrace.actors.executor.hooks import Perform
from headrace.sandbox_agents.tree.scanning import Stamp, is_settled, stamp_of

_BREAK = b"\0//\0"
_SCRIPT = r"""
type -P git >/dev/null || exit 0
export GIT_OPTIONAL_LOCKS=0 GIT_NO_LAZY_FETCH=1 GIT_CONFIG_NOSYSTEM=1 GIT_CONFIG_GLOBAL=/dev/null
g() {
    git --git-dir="$dir" --work-tree=. -c safe.directory='*' -c core.fsmonitor=false -c core.hooksPath=/dev/null \
        -c core.untrackedCache=false -c core.excludesFile=/dev/null "$@"
}
part() { printf '\0//\0'; }
dir=.git
if [ -e .git ] && exclude=$(g rev-parse --git-path info/exclude 2>/dev/null); then
    g rev-parse -q --verify HEAD || echo unborn
    part
    names=(index HEAD packed-refs reftable/tables.list info/exclude "$(g symbolic-ref -q HEAD || echo HEAD)")
    for name in "${names[@]}"; do asked+=(--git-path "$name"); done
    g rev-parse "${asked[@]}" || exit
    part
    [ -f "$exclude" ] && grep -v '^#' "$exclude"
    part
    g ls-files -z --stage || exit
else
    # An empty repository elsewhere lets Git read the .gitignore files of a folder that is none.
    dir=$(mktemp -d) && trap 'rm -rf "$dir"' EXIT && git init -q --bare --template= "$dir" || exit
    part; part; part
fi
part
# `ls-files` also names a folder that merely holds nothing but ignored files.
mapfile -d '' found < <(g ls-files -z --others --ignored --directory --exclude-standard)
[ ${#found[@]} = 0 ] || printf './%s\0' "${found[@]%/}" | g check-ignore -z --stdin || true
"""


@dataclass(frozen=True, slots=True)
class GitState:
    identity: str
    """Of HEAD and the index's entries, without the times that `git status` refreshes. Empty without a repository."""
    excludes: str
    tracked: frozenset[bytes]
    """With the folders above them."""
    submodules: tuple[bytes, ...]
    ignored: frozenset[bytes]
    watched: dict[bytes, Stamp | None]
    settled: bool
    absent: bool = False
    """The sandbox has no Git, and so nothing is known."""

    def is_current(self) -> bool:
        return self.settled and all(_stamp(path) == stamp for path, stamp in self.watched.items())


async def ask_git(root: str, perform: Perform) -> GitState:
    began_ns = time.time_ns()
    return await asyncio.to_thread(
        _state, root, await output_of(perform, "Git's state", _SCRIPT, sealed=True), began_ns
    )


def _state(root: str, said: bytes, began_ns: int) -> GitState:
    if not said:
        return GitState("", "", frozenset(), (), frozenset(), {}, settled=True, absent=True)
    head, paths, excludes, index, listed = said.split(_BREAK)[:5]
    entries = [entry.partition(b"\t") for entry in index.split(b"\0") if entry]
    tracked = {path for _, _, path in entries}
    above = tracked
    while above := {path.rpartition(b"/")[0] for path in above} - tracked:
        tracked |= above
    ignored = frozenset(path.removeprefix(b"./") for path in listed.split(b"\0") if path)
    rules = (path for path in ignored if os.path.basename(path) == b".gitignore")
    whole = (os.path.join(os.fsencode(root), path) for path in (b".git/HEAD", *paths.splitlines(), *rules))
    watched = {path: _stamp(path) for path in whole}
    return GitState(
        ids.digest(head + index)[:32] if head else "",
        ids.digest(excludes)[:32] if excludes.strip() else "",
        frozenset(tracked),
        tuple(path + b"/" for details, _, path in entries if details.startswith(b"160000")),
        ignored,
        watched,
        all(is_settled(stamp, began_ns) for stamp in watched.values() if stamp),
    )


def _stamp(path: bytes) -> Stamp | None:
    try:
        return stamp_of(os.stat(path))
    except (OSError, ValueError):
        return None
