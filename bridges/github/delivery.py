"""Offering a turn's changes as a pull request.

Any of it may be done twice. The branch's name is fixed beforehand, a tree that the branch already has is not pushed
again, and a pull request is looked for before one is opened.
"""

from dataclasses import dataclass
from itertools import count

from headrace.bridges.chat import PermanentError
from headrace.bridges.chat.records import Binding, Records, thread_key
from headrace.bridges.github import evidence, markup, trees
from headrace.bridges.github.api import Api
from headrace.bridges.github.git import Clone, cloning
from headrace.bridges.github.objects import Pull
from headrace.bridges.github.origins import BRANCHES, Origin, default_branch, origin_key
from headrace.bridges.github.places import Spot
from headrace.bridges.github.turns import Stage, Workspace, moment, stages, with_earlier_tests
from headrace.client import Client
from headrace.messages.base import FORMAT, Data
from headrace.messages.wire import Result
from headrace.store.runs import load

_TITLE_CHARS = 200
_NO_WORK = ("cleared", "compacted", "not_compacted")


class Pushed(Data, frozen=True):
    """A run's last delivery."""

    v: int
    stage: Stage
    tree: str
    """Of the run's own files, before any merge."""
    moment: int
    said: str


@dataclass(frozen=True, slots=True)
class _Target:
    branch: str
    pull: Pull | None
    """The open one."""
    earlier: Pull | None
    """The closed one on the branch before."""


async def deliver(api: Api, client: Client, records: Records, repository: str, result: Result) -> str:
    """Returns what the reply says of it."""
    if not result.agent or result.reason in _NO_WORK:
        return ""
    origin = await records.get(origin_key(result.run_id), Origin)
    if not (origin and origin.repository == repository):
        return ""
    _, entries = await load(client.deployment, result.run_id)
    if not (found := stages(entries, result)):
        return ""
    key, (began, stage) = f"pushed.{result.run_id}", found
    last = await records.get(key, Pushed)
    if last and last.moment >= moment(result):  # A later turn, in another thread, can have been quicker.
        return last.said
    if stage.files.unsaved:
        raise PermanentError(f"The run's files were not saved: {stage.files.unsaved}.")
    start, end = await Workspace.at(client, began), await Workspace.at(client, stage)
    before = await Workspace.at(client, last.stage) if last else start
    has_news = last and result.verification and result.verification.status != "skipped"
    if end.listing == before.listing and not has_news:
        return ""
    if result.state != "completed":
        return "Nothing is pushed, since the turn did not complete. Its changes stay in the workspace."
    if origin.base is None:
        raise PermanentError("This pull request comes from a fork, whose code must not get onto a branch here.")
    async with cloning(api, repository) as clone:
        await clone.fetch(origin.commit)
        result = with_earlier_tests(entries, result)
        delivery = _Delivery(api, records, clone, origin, origin.base, result, start, before, end, last)
        tree, said = await delivery.make()
    if tree and not ((last := await records.get(key, Pushed)) and last.moment > moment(result)):
        await records.put(key, Pushed(FORMAT, stage, tree, moment(result), said))
    return said


@dataclass(frozen=True, slots=True)
class _Delivery:
    api: Api
    records: Records
    clone: Clone
    origin: Origin
    base: str
    result: Result
    start: Workspace
    before: Workspace
    end: Workspace
    last: Pushed | None

    async def make(self) -> tuple[str | None, str]:
        """The run's tree, if a pull request now has it, and what to say."""
        clone, origin = self.clone, self.origin
        draft = await trees.draft(clone, origin.commit, self.start, self.end)
        is_new = draft.tree != (self.last.tree if self.last else await self._tree(origin.commit))
        target = await self._target()
        if not (is_new or (self.last and target.pull)):
            withheld = {path: why for path, why in draft.left_out.items() if why != trees.BY_PRODUCT}
            return None, " ".join(evidence.caveats((), withheld))
        commit, is_pushed = await self._push(target, draft.tree)
        if commit is None:
            return None, f"{markup.code(self.base)} already has these changes."
        checked = (
            self.end.checked if self.result.verification and self.result.verification.status != "skipped" else None
        )
        unchecked = await trees.unchecked(clone, commit, checked) if checked else None
        number = await self._offer(target, evidence.section(self.result, commit, unchecked, draft.left_out))
        said = f"The changes are in #{number}." if is_new or is_pushed else f"The evidence in #{number} is renewed."
        return draft.tree, "\n\n".join([said, *evidence.caveats(unchecked or (), draft.left_out)])

    async def _target(self) -> _Target:
        """A branch whose pull request was closed is left alone, and the next gets a number."""
        repository, earlier = self.origin.repository, None
        for number in count(1):
            branch = self.origin.branch + f"-{number}" * (number > 1)
            query = {"head": f"{repository.partition('/')[0]}:{branch}", "state": "all"}
            listed = (await self.api.call(repository, "GET", "pulls", query=query)).json(list[Pull])
            pulls = [each for each in listed if each.head.ref == branch]
            if (pull := next((each for each in pulls if each.state == "open"), None)) or not pulls:
                break
            earlier = pulls[0]
        if not branch.startswith(BRANCHES) or branch == await default_branch(self.api, repository):
            raise PermanentError(f"{markup.code(branch)} has become the default branch.")
        return _Target(branch, pull, earlier)

    async def _push(self, target: _Target, ours: str) -> tuple[str | None, bool]:
        """The branch's commit, if there is a branch, and whether it is new."""
        clone, origin = self.clone, self.origin
        tip = await clone.tip(target.branch)
        parent = tip or (await clone.tip(self.base) if target.earlier else origin.commit)
        if parent is None:
            raise PermanentError(f"The branch {markup.code(self.base)} is gone.")
        if parent != origin.commit:
            await clone.fetch(parent)
        # What was delivered before is not applied again, so that a person may have changed or undone it.
        last = self.last if tip or (target.earlier and target.earlier.merged_at) else None
        theirs, tree = await self._tree(parent), ours
        if theirs != (ancestor := last.tree if last else await self._tree(origin.commit)):
            if last:
                ancestor = (await trees.draft(clone, origin.commit, self.start, self.before)).tree
            try:
                tree = await trees.merged(clone, ancestor, theirs, ours)
            except trees.ConflictError as conflict:
                raise PermanentError(
                    f"Others have changed the same lines, in {evidence.paths(conflict.paths)}. "
                    "`/new` on the pull request starts from their commits."
                ) from None
        if tree == theirs:
            return tip, False
        trailer = f"For #{origin.number}.\n\nHeadrace-Run: {self.result.run_id}"
        commit = await clone.name("commit-tree", "-p", parent, "-m", self._title, "-m", trailer, tree)
        await clone.push(commit, target.branch)
        return commit, True

    async def _offer(self, target: _Target, section: str) -> int:
        repository = self.origin.repository
        if pull := target.pull:
            body = (await self.api.call(repository, "GET", f"pulls/{pull.number}")).json(Pull).body or ""
            await self.api.call(repository, "PATCH", f"pulls/{pull.number}", {"body": evidence.renewed(body, section)})
        else:
            summary = evidence.answer(self.origin.number, self.result.response)
            new = {"title": self._title, "head": target.branch, "base": self.base, "body": f"{section}\n\n{summary}"}
            pull = (await self.api.call(repository, "POST", "pulls", new)).json(Pull)
        if pull.number != self.origin.number:  # Talk under the pull request continues the run.
            await self.records.add(thread_key(Spot(repository, pull.number).place), Binding(FORMAT, self.result.run_id))
        return pull.number

    async def _tree(self, commit: str) -> str:
        return await self.clone.name("rev-parse", f"{commit}^{{tree}}")

    @property
    def _title(self) -> str:
        return markup.plain(self.origin.title, _TITLE_CHARS) or f"Changes for #{self.origin.number}"
