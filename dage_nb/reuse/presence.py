"""Judges whether the files still hold the work of a stored result."""

from dage_nb.reuse.receipts import Receipt
from dage_nb.reuse.state import HISTORY
from dage_nb.runtime.job import Job
from dage_nb.store.history import Record


def missing_work(job: Job, record: Record, then: Receipt) -> str:
    """Says what of the result's work is no longer there. Empty, if all of it is."""
    end, change = record.node.end, record.node.change
    assert end
    if then.files or then.patches:
        # With no change set, there is no telling what a later try has replaced.
        latest = HISTORY.of(job.run).latest(end.node)
        if not latest or latest.folder != record.folder:
            return f'"{end.node}" has run again since'
    return then.lost_file(job.root, change.files if change else ()) or ""
