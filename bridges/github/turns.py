"""A run's files as one of its turns left them, although a later turn may be under way."""

from dataclasses import dataclass
from functools import cached_property

from msgspec import structs

from headrace.client import Client
from headrace.messages.base import Data
from headrace.messages.entries import Entry, Reported
from headrace.messages.files import Files
from headrace.messages.wire import Result
from headrace.run.fold import apply
from headrace.run.state import Run
from headrace.sandbox_agents.tree.nodes import File, Link, essence
from headrace.snapshots.layers import Content, Symlink
from headrace.snapshots.reading import Shelf, Snapshot
from headrace.store import manifests
from headrace.store.manifests import Listing, Manifest


class Stage(Data, frozen=True):
    files: Files
    manifest: str | None = None
    """Of the files that the turn's evidence is about."""


@dataclass(frozen=True)
class Workspace:
    shelf: Shelf
    snapshot: Snapshot
    checked: Manifest | None

    @classmethod
    async def at(cls, client: Client, stage: Stage) -> "Workspace":
        shelf = Shelf(client.deployment.blobs, stage.files.space)
        checked = await manifests.get(shelf.blobs, shelf.space, stage.manifest) if stage.manifest else None
        return cls(shelf, await shelf.load(stage.files.snapshot), checked)

    @cached_property
    def listing(self) -> Listing:
        """Without anything of a `.git`."""
        return {
            path: essence(File(item.mode, item.size, item.digest) if isinstance(item, Content) else Link(item.target))
            for path, item in self.snapshot.items.items()
            if isinstance(item, Content | Symlink) and b".git" not in path.lower().split(b"/")
        }


def moment(result: Result) -> int:
    """How many facts its run had."""
    return int(result.result_id.rpartition("-")[2])


def with_earlier_tests(entries: list[Entry], result: Result) -> Result:
    """With the tests that any turn so far has changed, since a pull request holds the work of them all."""
    if not result.verification:
        return result
    reported = (entry.body.result for entry in entries if isinstance(entry.body, Reported))
    proofs = (each.verification for each in (*reported, result) if each.verification and moment(each) <= moment(result))
    tests = tuple(dict.fromkeys(path for proof in proofs for path in proof.tests_changed))
    return structs.replace(result, verification=structs.replace(result.verification, tests_changed=tests))


def stages(entries: list[Entry], result: Result) -> tuple[Stage, Stage] | None:
    """The run's start, and the moment of the result. None if it had not touched its files by then."""
    run, facts = Run(result.run_id), moment(result)
    for entry in entries:
        if apply(run, entry).facts >= facts:
            break
    if run.files is None:
        return None
    start = Stage(Files(run.first_snapshot, run.files.space))
    return start, Stage(run.files, result.verification.manifest if result.verification else None)
