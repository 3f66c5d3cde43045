"""Judges whether a gate's stored pass rests on work that is in no dependency's result."""

from dage_nb.flow.child_names import is_part_of
from dage_nb.flow.graph import reachable
from dage_nb.reuse.presence import missing_work
from dage_nb.reuse.receipts import Receipt
from dage_nb.runtime.job import Job
from dage_nb.store.history import Record


def missing_verified_work(gate: Job, record: Record, then: Receipt) -> str:
    """Says what the files have lost since the gate passed, such as its repair. Else empty."""
    assert record.node.end
    passed, top = record.node.end.time, [*gate.lineage()][-1]
    nodes = top.scope.graph.nodes
    before = reachable([top.home], lambda name: nodes[name].upstream if name in nodes else ())
    works = [w for w in gate.workspace.ledger.works() if w.flow == gate.run.options.flow]
    for work in works:
        if (
            work.taken_back
            and work.owner in before
            and work.landed_at <= passed < work.taken_back_at
        ):
            return f'the work of "{work.node}" was taken back since it passed'
    repairs = tuple(
        work.change
        for work in works
        if work.origin == "repair" and work.run == then.origin and is_part_of(work.node, gate.name)
    )
    cause = missing_work(gate, record, Receipt({}, then.origin, changes=repairs)) if repairs else ""
    return cause and f"its repair is no longer whole: {cause}"
