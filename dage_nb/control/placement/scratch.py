"""`scratch`: a node works somewhere else, and what it writes never reaches the workspace."""

from dage_nb.control.placement.merges import set_aside
from dage_nb.control.placement.setup import worktree_for
from dage_nb.runtime.job import Job, Work
from dage_nb.runtime.result import NodeFailure, Result
from dage_nb.store.runs import file_stem


async def in_scratch(job: Job, work: Work) -> Result:
    if job.node.scratch == "worktree":
        return await _in_worktree(job, work)
    if job.folder is None:  # all its tries and iterations share it
        kept = job.run.folder / "scratch" / file_stem(job.name)
        job.folder = kept if job.node.scratch == "dedicated" else job.run.scratch_folder()
        job.folder.mkdir(parents=True, exist_ok=True)
    job.tracked = True
    return await work(job, job.root)


async def _in_worktree(job: Job, work: Work) -> Result:
    if not await job.workspace.in_repository():
        raise NodeFailure(f"`scratch: worktree` needs a git repository, and {job.root} is none")
    async with worktree_for(job) as tree:
        try:
            return await work(job, tree.path)
        finally:
            await set_aside(job, tree)
