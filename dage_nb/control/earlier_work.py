"""Finds what agents left in earlier runs of the flow, and warns when one would build on that."""

from collections import defaultdict
from functools import cached_property
from typing import TYPE_CHECKING

from dage_nb.flow.child_names import any_item_or_try
from dage_nb.flow.phrases import listed
from dage_nb.reuse.cache_key import is_edited
from dage_nb.reuse.receipts import Receipt, read_receipt
from dage_nb.reuse.state import HISTORY
from dage_nb.runtime.context import RunContext, RunLocal
from dage_nb.runtime.job import Job
from dage_nb.store.history import Work
from dage_nb.undo.standing import standing_work

if TYPE_CHECKING:
    from dage_nb.changes.change_set import ChangeSet
    from dage_nb.workspace.repository import Repository


class EarlierWork:
    """The changes of a flow's earlier runs that are in place, as this run goes on."""

    def __init__(self, run: RunContext) -> None:
        self._run = run
        in_place, self.set_aside = standing_work(HISTORY.of(run), run.root)
        self.in_place = {w.change: w for w in in_place if w.flow == run.options.flow}
        self.warned_of: set[str] = set()
        self._by_family: dict[str, list[Work]] = defaultdict(list)
        for work in self.in_place.values():
            self._by_family[any_item_or_try(work.node)].append(work)

    def by_agents(self) -> list[Work]:
        return [work for work in self.in_place.values() if work.by_agent]

    def of(self, name: str) -> list[Work]:
        """An agent's own work. For an item, that of all items of its map."""
        family = self._by_family.get(any_item_or_try(name), ())
        return [work for work in family if work.by_agent and work.change in self.in_place]

    def receipt_of(self, work: Work) -> Receipt | None:
        """None, if the attempt that made it failed."""
        end = HISTORY.of(self._run).end_of(work)
        return read_receipt(end.receipt) if end else None

    def uncommitted(self, work: Work, change: "ChangeSet") -> "ChangeSet":
        from dage_nb.undo.committed import uncommitted

        return uncommitted(self._run.workspace.store, self._repository, change, work.made)

    @cached_property
    def _repository(self) -> "Repository | None":
        from dage_nb.workspace.repository import Repository

        return Repository.find(self._run.root)


EARLIER = RunLocal(EarlierWork)


def is_fresh(run: RunContext) -> bool:
    return run.settings.fresh or run.options.fresh


def is_own_work(job: Job) -> bool:
    """Whether it is what the flow says, in the workspace: no helper, and no competing branch."""
    return not job.sandbox and all(level.in_graph or not level.origin for level in job.lineage())


def warn_of_earlier_work(job: Job) -> None:
    """Call it for a job that is going to run, in a run that isn't `fresh`."""
    node = job.node
    if not node.kind.is_agent or node.role in ("context", "gate") or not is_own_work(job):
        return
    earlier, name = EARLIER.of(job.run), any_item_or_try(job.name)
    if name in earlier.warned_of:
        return
    earlier.warned_of.add(name)
    for work in reversed(earlier.of(name)):
        then = earlier.receipt_of(work)
        if then and is_edited(job, then.parts) and (files := _still_there(job, work)):
            return job.run.warn(
                f'"{name}" was edited, and builds on what it left in {listed(files, 3)} before. '
                "`fresh: true`, or --fresh, takes that back first.",
                job.name,
            )


def warn_of_orphaned_work(gate: Job) -> None:
    """Call it for a gate that has committed: it may have passed thanks to a node that is gone."""
    *_, outermost = gate.lineage()
    nodes = outermost.scope.graph.nodes
    for work in EARLIER.of(gate.run).by_agents():
        if work.owner not in nodes and (files := _still_there(gate, work)):
            gate.run.warn(
                f'the commit of "{gate.name}" lacks what "{work.owner}" left in '
                f"{listed(files, 3)}, since that node is gone from the flow. Commit it yourself, "
                f"or take it back with `undo --run {work.run} {work.owner}`.",
                gate.name,
            )


def _still_there(job: Job, work: Work) -> list[str]:
    from dage_nb.changes.change_set import load_change
    from dage_nb.changes.presence import is_there
    from dage_nb.workspace.git import GitError
    from dage_nb.workspace.states import printable

    store = job.workspace.store
    try:
        change = load_change(store, work.change)
        there = [
            path for path, edit in change.edits.items() if is_there(store, job.root / path, edit)
        ]
        left = EARLIER.of(job.run).uncommitted(work, change.only(there)) if there else None
    except GitError:
        return []
    return [printable(name) for name in left.files] if left else []
