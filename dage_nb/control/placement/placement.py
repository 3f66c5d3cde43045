"""Where a node works: in the workspace, or in a worktree."""

import asyncio
from collections.abc import Awaitable
from functools import partial
from typing import TYPE_CHECKING

from dage_nb.control.placement.changes import describe, record_landed
from dage_nb.control.placement.merges import land, resume_landing, set_aside
from dage_nb.control.placement.overlap import could_overlap
from dage_nb.control.placement.protection import protecting
from dage_nb.control.placement.readers import can_share_worktree, in_shared_worktree
from dage_nb.control.placement.setup import note_if_first, worktree_for
from dage_nb.control.placement.uncommitted import commits
from dage_nb.flow.phrases import listed
from dage_nb.reuse.decision import is_cached
from dage_nb.runtime.context import RunLocal
from dage_nb.runtime.globs import matches, widen
from dage_nb.runtime.job import Job, Work
from dage_nb.runtime.personas import persona_access
from dage_nb.runtime.references import Resolver
from dage_nb.runtime.result import NodeFailure, Result

if TYPE_CHECKING:
    from dage_nb.changes.change_set import ChangeSet

CONFINED = RunLocal(lambda _: dict[Job, tuple[str, ...]]())  # globs: it may change nothing else


def placed(job: Job, work: Work) -> Awaitable[Result]:
    """Does the work where the node belongs, and then lands or sets aside what it changed."""
    node = job.node
    if node.kind.is_agent:
        return _place_agent(job, work)
    if node.kind.runs_code:
        writes = node.role != "context" and (commits(job) or is_cached(job))
        if node.role == "gate" or writes:
            return _between_merges(job, work)
    return work(job, job.root)


async def _between_merges(job: Job, work: Work) -> Result:
    """Holds merges back: a gate must judge one tree, and a merge isn't this node's change."""
    async with job.workspace.gate():
        return await (work(job, job.root) if job.node.role == "gate" else _in_place(job, work))


async def _place_agent(job: Job, work: Work) -> Result:
    node = job.node
    if result := await resume_landing(job):
        return result
    only_reads = node.role in ("context", "gate")
    is_confined = bool(node.protect and job.origin) or job in CONFINED.of(job.run)
    is_confined |= persona_access(job) != "write"
    if await job.workspace.in_repository():
        if can_share_worktree(job):
            return await in_shared_worktree(job, work)
        # In place, what the user edits meanwhile would be committed as the agent's.
        wanted = node.worktree if node.worktree is not None else commits(job) or could_overlap(job)
        if only_reads or node.protect or is_confined or wanted:
            return await _in_worktree(job, work)
    elif only_reads:
        return await work(job, job.root)
    elif is_confined:
        # Only in a copy can what it wrote be told from what the user and other nodes write.
        if await job.workspace.can_be_tracked():
            return await _in_worktree(job, work)
        if node.protect:
            raise NodeFailure("`protect` can't be enforced here: run in a git repository")
    elif node.worktree or could_overlap(job):
        job.run.warn(
            f"{job.root} is not a git repository, so agents that run side by side share it. "
            "`git init` gives each a worktree."
        )
    return await _in_place(job, work)


async def _in_place(job: Job, work: Work) -> Result:
    workspace, is_agent = job.workspace, job.node.kind.is_agent
    note_if_first(job)
    if not (site := await workspace.in_place(watched_globs(job))):
        return await work(job, job.root)
    task = job.node.body.source + (job.item if isinstance(job.item, str) else "")
    try:
        return await work(job, workspace.root)
    finally:
        written = await workspace.call(lambda: describe(job, site.change(task, by_agent=is_agent)))
        if site.moved_head and is_agent:
            message = f'"{job.name}" committed or switched branch in the workspace by itself.'
            job.run.warn(f"{message} `worktree: true` keeps it from your HEAD.", job.name)
        record_landed(job, written, written.change)


async def _in_worktree(job: Job, work: Work) -> Result:
    node = job.node
    if node.protect and job.origin == "repair":
        work = partial(protecting, work)
    async with worktree_for(job, watched_globs(job)) as tree:
        try:
            result = await work(job, tree.path)
        except (asyncio.CancelledError, Exception):
            await set_aside(job, tree)
            raise
        if node.role == "gate":
            return result
        if result.ok and (trespass := _trespass(job, await job.workspace.call(tree.change))):
            result.fail(f"{trespass}, so nothing was merged")
        if result.ok and persona_access(job) != "write":
            if change := await job.workspace.call(tree.change):
                message = f"its persona only reads, so its changes to {listed(change.files)}"
                job.run.warn(f'"{job.name}": {message} were not merged.', job.name)
                await set_aside(job, tree)
                return result
        if result.ok:
            return await land(job, tree, result)
        await set_aside(job, tree)
        return result


def watched_globs(job: Job) -> list[str]:
    """The globs of the files that count as its changes even where git ignores them."""
    return widen(job.root, Resolver(job).render_all((*job.node.outputs, *job.node.protect)))


def _trespass(job: Job, change: "ChangeSet") -> str | None:
    if not change:
        return None
    if job.node.role == "context":
        return f"it may only read, but changed {listed(change.files)}"
    protected = Resolver(job).render_all(job.node.protect) if job.origin else ()
    if protected and (touched := matches(job.root, change.files, protected)):
        return f"it changed {listed(touched)}, which the gate protects"
    confined_to = CONFINED.of(job.run).get(job)
    allowed = matches(job.root, change.files, confined_to) if confined_to else change.files
    if others := sorted({*change.files} - {*allowed}):
        return f"it changed {listed(others)}, which it was not asked to"
    return None
