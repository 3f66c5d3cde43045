"""Judges whether a gate's stored pass rests on work that is in no dependency's result."""

from dage_nb.flow.child_names import is_part_of
from dage_nb.flow.graph import reachable
from dage_nb.reuse.receipts import Receipt
from dage_nb.reuse.state import HISTORY
from dage_nb.reuse.taken_back import taken_back
from dage_nb.runtime.context import RunLocal
from dage_nb.runtime.job import Job
from dage_nb.store.history import Record

_WORKS = RunLocal(
    lambda run: [work for work in HISTORY.of(run).works() if work.flow == run.options.flow]
)
_REPAIRS = RunLocal(lambda run: [work for work in _WORKS.of(run) if work.origin == "repair"])


def missing_verified_work(gate: Job, record: Record, then: Receipt) -> str:
    """Says what the files have lost since the gate passed, such as its repair. Else empty."""
    assert record.node.end
    passed = record.node.end.time
    if since := {change for change, time in taken_back(gate.run).items() if time > passed}:
        top = [*gate.lineage()][-1]
        nodes = top.scope.graph.nodes
        before = reachable([top.home], lambda name: nodes[name].upstream if name in nodes else ())
        for work in _WORKS.of(gate.run):
            if work.change in since and work.owner in before and work.time <= passed:
                return f'the work of "{work.node}" was taken back since it passed'
    repairs = tuple(
        work.change
        for work in _REPAIRS.of(gate.run)
        if work.run == then.origin and is_part_of(work.node, gate.name)
    )
    if not repairs:
        return ""
    from dage_nb.reuse.presence import missing_work

    cause = missing_work(gate, record, Receipt({}, then.origin, changes=repairs))
    return cause and f"its repair is no longer whole: {cause}"
