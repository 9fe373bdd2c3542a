"""What happened to the files while a check ran."""

from headrace.actors.executor.checks.inputs import Sight
from headrace.sandbox_agents.tree import kinds
from headrace.sandbox_agents.tree.scanning import written


def traces(before: Sight, after: Sight, known_outputs: set[bytes], *, alone: bool) -> tuple[list[bytes], list[bytes]]:
    """The inputs that were written between two sights, and a check's own outputs.

    Code counts even if it was put back. Unless the check ran `alone`, the agent may have been writing too, and so
    less is put down to the check.
    """
    disturbed: list[bytes] = []
    outputs: list[bytes] = []
    was, now = before.files, after.files
    for path in sorted({*was.differing(now), *written(before.stamps, after.stamps)}):
        if not any(path in listing for listing in (was.main, was.others, now.main, now.others)):
            continue
        same = was.main.get(path) == now.main.get(path)
        if kinds.is_lock(path):
            disturbed += [] if same or path not in was.main else [path]
            continue
        doubtful = path in was.main if alone else path in was.main or path in now.main or path in was.others
        if not (path in before.git.tracked or kinds.is_code(path) or (doubtful and path not in known_outputs)):
            outputs.append(path)
        elif not (alone and same) or kinds.is_code(path):
            disturbed.append(path)
    return disturbed, outputs
