"""Judges whether the files still hold the work of a stored result.

Edits on top of the work leave it in place if the user made them, or a repair, or a node behind
it. One by any other node counts against it, if that took something of the work away.
"""

import os
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

from dage_nb.changes import presence
from dage_nb.changes.change_set import ChangeSet, Edit, load_change
from dage_nb.flow.child_names import any_item
from dage_nb.reuse.receipts import Receipt, read_receipt
from dage_nb.reuse.relatives import builds_on
from dage_nb.reuse.state import HISTORY, RECEIPTS
from dage_nb.reuse.taken_back import taken_back
from dage_nb.runtime.globs import matches
from dage_nb.runtime.job import Job
from dage_nb.runtime.references import Resolver
from dage_nb.store.history import Record
from dage_nb.workspace.git import GitError
from dage_nb.workspace.repository import Repository
from dage_nb.workspace.states import holds, printable, same_bytes

_MESSAGE = ("key:prompt", "turn:message")  # the parts of a key that say what an agent was asked


class _Later(NamedTuple):
    """An edit that a node made to one of the work's files, after the work."""

    node: str
    edit: Edit
    is_on_top: bool
    is_concurrent: bool  # it is of the same run
    change: str  # the id of its change set


def missing_work(job: Job, record: Record, then: Receipt) -> str:
    """Says what of the result's work is no longer there. Empty, if all of it is."""
    if not then.changes:
        return _missing_without_change_set(job, record, then)
    try:
        changes = (load_change(job.workspace.store, one) for one in then.changes)
        work = reduce(ChangeSet.then, changes)
        for path, edit in work.edits.items():
            if not presence.is_exactly_there(job.root / path, edit):
                if cause := _missing_edit(job, then, path, edit):
                    return cause
    except GitError:
        return "its stored result has been deleted"
    unchanged = {*(then.files or ())} - {*map(printable, work.files)}
    gone = (name for name in sorted(unchanged) if not os.path.lexists(job.root / name))
    return next((f"its file {name} is gone" for name in gone), "")


def is_a_nodes_edit(job: Job, path: str, since: str) -> bool:
    """Whether the file is as a node left it, in the run `since` or a later one."""
    try:
        later = list(_later_edits(job, Receipt({}, since), path))
    except GitError:
        return False
    return bool(later) and holds(job.root / path, later[-1].edit.after)


def _missing_edit(job: Job, then: Receipt, path: str, edit: Edit) -> str:
    store, file, name = job.workspace.store, job.root / path, printable(path)
    later = list(_later_edits(job, then, path))
    if any(
        _is_redone(job, then, other) and presence.is_there(store, file, other.edit)
        for other in later
    ):
        return f"it has written {name} anew since"
    if presence.is_there(store, file, edit):
        return ""
    is_explained = later and later[-1].is_on_top and presence.is_exactly_there(file, later[-1].edit)
    if edit.after and not os.path.lexists(file):
        if not is_explained or matches(
            job.root, [path], Resolver(job).render_all(job.node.outputs)
        ):
            return f"its file {name} is gone"
    if not is_explained and not presence.has_mode(file, edit):
        return f"its change to the mode of {name} was reverted"
    if edit.after and edit.after.same_bytes(edit.before):  # it changed only the mode
        return ""
    if not is_explained and presence.is_reverted(store, file, edit, Repository.find(job.root)):
        return f"its change to {name} was reverted"
    # Other edits of the same lines hide a revert from the file, but not from the records.
    undone = taken_back(job.run)
    if not undone.keys().isdisjoint(then.changes):
        return f"its change to {name} was taken back"
    for other in later:
        if not other.is_concurrent and other.change not in undone:
            if same_bytes(other.edit.before, edit.before):
                return f"its change to {name} was reverted"
        # Nodes that share a folder see each other's files while those are half written.
        began_elsewhere = other.is_concurrent and other.edit.before == edit.before
        if not other.is_on_top and not (began_elsewhere and job.node.kind.runs_code):
            if presence.destroys(store, file, edit, other.edit):
                return f'"{other.node}" has rewritten its file {name} since'
    return ""


def _is_redone(job: Job, then: Receipt, other: _Later) -> bool:
    """Whether the edit is the same node's, for other data, as when its input had one more row.

    That replaces the work even if it only adds lines. Another prompt's work may stand beside it.
    """
    if other.node != job.name or other.is_concurrent or any_item(job.name) != job.name:
        return False
    if other.change in then.changes or other.change in taken_back(job.run):
        return False
    if job.node.kind.runs_code:
        return True
    history = HISTORY.of(job.run)
    ends = (history.end_of(work) for work in history.works() if work.change == other.change)
    receipts = (read_receipt(end.receipt) for end in ends if end)
    return any(
        all(one.parts.get(label) == then.parts.get(label) for label in _MESSAGE)
        for one in receipts
        if one
    )


def _later_edits(job: Job, then: Receipt, path: str) -> Iterator[_Later]:
    run, store = job.run, job.workspace.store
    stored = list(HISTORY.of(run).writes(printable(path), since=then.origin))
    own = [
        i for i, w in enumerate(stored) if w.run == then.origin and w.event.change in then.changes
    ]
    for write in stored[max(own, default=-1) + 1 :]:
        node, change = write.event.node, write.event.change
        if change and (edit := load_change(store, change).edits.get(path)):
            on_top = (
                write.is_this_flows and builds_on(node, job) if write.origin != "repair" else True
            )
            yield _Later(node, edit, on_top, write.run == then.origin, change)
    for other, receipt in RECEIPTS.of(run).items():
        if (
            receipt.origin == run.id
            and not other.sandbox
            and printable(path) in other.changed_files
        ):
            for change in receipt.changes:
                if edit := load_change(store, change).edits.get(path):
                    yield _Later(other.name, edit, other.origin == "repair", False, change)


def _missing_without_change_set(job: Job, record: Record, then: Receipt) -> str:
    """Judges a result of the first release, or one whose `outputs` alone are known."""
    end, change = record.node.end, record.node.change
    assert end
    # Then there is no telling what a later try has replaced.
    if then.files or then.patches:
        latest = HISTORY.of(job.run).latest(end.node)
        if not latest or latest.folder != record.folder:
            return f'"{end.node}" has run again since'
    return then.lost_file(job.root, change.files if change else ()) or ""
