"""What the model reads after its workspace was restored."""

from collections.abc import Collection

from headrace.messages.files import Files
from headrace.snapshots.layers import Missing
from headrace.snapshots.reading import Snapshot, shown

MAX_PATHS = 50

LEFT_AS_IS = (
    "[The run was interrupted, and its background jobs are gone. The workspace has no current snapshot, "
    "so its files were left as they are. The latest changes may be incomplete.]"
)
_GONE_BACK = (
    "The workspace was put back to its last snapshot. Background jobs were ended, and what they wrote since is undone. "
    "The home folder and the temporary folder were left as they are."
)
_MADE_ANEW = (
    "The workspace was restored from its last snapshot, in a new sandbox. "
    "Background jobs are gone, with what they wrote after the last call that could change files. "
    "So is all that was in the home folder and the temporary folder."
)


def restored(snapshot: Snapshot, kept: Collection[bytes], files: Files, *, same_copy: bool) -> str:
    missing = {path: item.why for path, item in snapshot.items.items() if isinstance(item, Missing)}
    lines = [_GONE_BACK if same_copy else _MADE_ANEW]
    if files.unsaved:
        lines.append(f"The latest changes had no snapshot, and are lost: {files.unsaved}.")
    if lost := [path for path in missing if path not in kept]:
        lines += ["These were not restored:", *_listed(lost, missing)]
    if kept:
        lines += [
            "These are in no snapshot, and were left as they are. They may be incomplete:",
            *_listed(kept, missing),
        ]
    if not (missing or files.unsaved):
        lines.append("The snapshot left out no file.")
    return "[" + "\n".join(lines) + "]"


def _listed(paths: Collection[bytes], reasons: dict[bytes, str]) -> list[str]:
    """Python's bytecode comes last: there can be much of it, and nobody has to rebuild it."""
    ordered = sorted(paths, key=lambda path: (path.endswith(b"__pycache__"), path))
    lines = [f"- {shown(path)!r}: {reasons[path]}" for path in ordered[:MAX_PATHS]]
    if rest := ordered[MAX_PATHS:]:
        bytecode = sum(path.endswith(b"__pycache__") for path in rest)
        lines.append(f"- and {len(rest):,} more, of which {bytecode:,} are __pycache__ folders")
    return lines
