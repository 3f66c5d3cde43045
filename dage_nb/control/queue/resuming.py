"""Under --resume, puts an agent's finished work into the new copy of its sub-flow."""

from dage_nb.control.placement.authors import author_of
from dage_nb.reuse import decision
from dage_nb.reuse.cache_key import difference
from dage_nb.reuse.receipts import receipt_in
from dage_nb.reuse.state import HISTORY, receipt_of
from dage_nb.runtime.job import Job
from dage_nb.runtime.result import Result


async def restored_in_copy(job: Job) -> Result | None:
    """Its result from the run that is resumed, unless its work no longer fits the files."""
    node = job.node
    if not (job.run.options.resume and job.sandbox and node.kind.calls_model):
        return None
    if node.role == "gate" or node.expands or job.origin or decision.ruled_out(job):
        return None
    if not any(level.scope.sandbox is job.sandbox for level in job.lineage()):
        return None
    record, now = HISTORY.of(job.run).latest(job.name), receipt_of(job)
    then = receipt_in(record) if record and record.resumable else None
    if not (record and then and now) or then.flaw or now.flaw or then.redacted:
        return None
    if difference(then.parts, now.parts, job, True):
        return None
    return decision.take_over(job, record) if await _has_landed(job, then.changes) else None


async def _has_landed(job: Job, names: tuple[str, ...]) -> bool:
    from dage_nb.changes.ledger import Entry
    from dage_nb.workspace.git import GitError

    workspace = job.workspace
    try:
        changes = [workspace.ledger.change(name) for name in names]
        await workspace.preview(*changes)
    except GitError:
        return False
    for change in changes:
        await workspace.land(change, Entry(cause="node", author=author_of(job)))
    return True
