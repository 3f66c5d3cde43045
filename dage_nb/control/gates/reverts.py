"""A repair may not pass a gate by taking back the very work that the gate is to verify."""

from dage_nb.changes.change_set import ChangeSet
from dage_nb.flow.graph import reachable
from dage_nb.flow.phrases import listed
from dage_nb.runtime.job import Job
from dage_nb.workspace.states import same_bytes


def reverted_work(repair: Job, change: ChangeSet) -> str | None:
    """Says so if the change takes back all that the agents before its gate did."""
    run, ledger = repair.run, repair.workspace.ledger
    *_, top = repair.lineage()
    nodes = top.scope.graph.nodes
    before = reachable([top.home], lambda name: nodes[name].upstream)
    works = [
        work
        for work in ledger.standing()
        if work.by_agent and work.run == run.id and work.origin != "repair" and work.owner in before
    ]
    whole = ChangeSet()
    for work in works:
        whole = whole.then(ledger.change(work.change))
    is_reverted = (
        path in change.edits and same_bytes(change.edits[path].after, edit.before)
        for path, edit in whole.edits.items()
    )
    if not whole or not all(is_reverted):
        return None
    authors = listed(list(dict.fromkeys(f'"{work.node}"' for work in works)))
    return f"it took back all the work of {authors}"
