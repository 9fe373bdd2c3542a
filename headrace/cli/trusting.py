"""Which folder is a command's project, and the `trust` command."""

import os
from pathlib import Path

from headrace.cli import output
from headrace.cli.target import Target
from headrace.config import env_file, project
from headrace.config import trust as store
from headrace.config.diagnostics import refuse_fatal
from headrace.errors import UsageError


def enter(named: Path | None, *, tell: bool, strict: bool) -> Path | None:
    """The folder that is named, or else the working directory if it is trusted. Its `.env` is exported."""
    folder = named or _found(tell)
    diagnostics = env_file.export(folder)
    if strict:
        refuse_fatal(diagnostics)
    return folder


def _found(tell: bool) -> Path | None:
    if not (os.access(os.curdir, os.R_OK) and (marks := project.marks(Path()))):
        return None
    if store.is_trusted(here := Path.cwd()):
        return here
    if tell:
        output.note(f"Ignoring {', '.join(marks)}: this folder is not trusted. Read them, then run `headrace trust`.")
    return None


def trust(target: Target, folder: Path | None, *, revoke: bool, listing: bool) -> None:
    if listing:
        if revoke or folder:
            raise UsageError("--list takes no folder and no --revoke. Leave one of them out.")
        if target.json:
            output.json([str(each) for each in store.trusted()])
        else:
            output.write("".join(f"{each}\n" for each in store.trusted()))
        return
    folder = (folder or Path()).resolve()
    if revoke:
        said = f"{folder} is no longer trusted." if store.is_trusted(folder) else f"{folder} was not trusted."
        store.revoke(folder)
    elif folder.is_dir():
        store.grant(folder)
        said = f"Trusted {folder}, with {', '.join(project.marks(folder)) or 'no settings yet'}."
    else:
        raise UsageError(f"There is no folder {folder}. Name one that exists.")
    if target.json:
        output.json({"folder": str(folder), "trusted": not revoke})
    else:
        output.line(said)
