"""Tells a node's edits to its own `inputs` from those that the user saved while it ran.

The former must not make its result stale, and the latter must. A copy keeps them apart. In
the workspace itself there is only evidence, and without that the node runs once more.
"""

import hashlib
import os
import re
from functools import reduce

from dage_nb.reuse.receipts import Receipt
from dage_nb.runtime.context import RunLocal
from dage_nb.runtime.globs import matches
from dage_nb.runtime.job import Job
from dage_nb.runtime.references import Resolver

ISOLATED = RunLocal(lambda _: set[Job]())  # the jobs whose changes were made in a copy
_TOOL_CALLS = RunLocal(lambda _: dict[Job, list[str]]())
_ONLY_READS = re.compile(r"read|glob|grep|search|list|fetch|view", re.IGNORECASE)


def note_tool_call(job: Job, tool: str, argument: str) -> None:
    if job.node.inputs:
        calls = _TOOL_CALLS.of(job.run).setdefault(job, [])
        calls.append("" if _ONLY_READS.search(tool) else argument)


def own_edits(
    job: Job, receipt: Receipt, at_start: dict[str, str], now: dict[str, str]
) -> set[str]:
    """The inputs that differ from the start by the job's own doing alone."""
    edited = {name for name in job.changed_files if at_start.get(name) != now.get(name)}
    if job in ISOLATED.of(job.run):
        return _untouched_by_others(job, receipt, at_start, edited)
    own = set(matches(job.root, edited, Resolver(job).render_all(job.node.outputs)))
    if calls := _TOOL_CALLS.of(job.run).get(job):
        return own | {name for name in edited if any(os.path.basename(name) in c for c in calls)}
    # An agent that reports no tools is taken for their editor if it changed nothing else.
    return edited if job.node.kind.is_agent and edited == {*job.changed_files} else own


def _untouched_by_others(
    job: Job, receipt: Receipt, at_start: dict[str, str], edited: set[str]
) -> set[str]:
    from dage_nb.changes.change_set import ChangeSet, load_change

    store = job.workspace.store
    landed = reduce(
        ChangeSet.then, (load_change(store, one) for one in receipt.changes), ChangeSet()
    )
    found = set()
    for name, (before, _) in landed.only(edited).edits.items():
        data = store.read(before.content) if before and before.is_stored else None
        if at_start.get(name) == (None if data is None else hashlib.sha256(data).hexdigest()[:20]):
            found.add(name)
    return found
