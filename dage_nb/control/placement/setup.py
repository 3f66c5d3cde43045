"""Gives a node a worktree, with the flow's `worktree_setup` run in it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING

from dage_nb.flow.phrases import one_line
from dage_nb.nodes.shell import find_bash
from dage_nb.runtime.job import Job
from dage_nb.runtime.references import Resolver
from dage_nb.runtime.responder import RESPONDER
from dage_nb.runtime.result import NodeFailure

if TYPE_CHECKING:
    from dage_nb.changes.copies import Worktree

_SHOWN_BYTES = 3000


@contextlib.asynccontextmanager
async def worktree_for(job: Job, include: Sequence[str] = ()) -> AsyncIterator["Worktree"]:
    """Raises NodeFailure if the setup fails. What the setup writes is not the node's work."""
    run, workspace = job.run, job.workspace
    name = job.node.worktree if isinstance(job.node.worktree, str) else None
    note_if_first(job)
    async with workspace.isolated(job.name, name=name, include=include) as tree:
        is_replayed = job.node.kind.is_agent and RESPONDER.of(run).recorded_run
        # A copy outside git links to all that is ignored, so it needs no setup.
        if run.settings.worktree_setup and not is_replayed and await workspace.in_repository():
            await _set_up(job, tree)
            await workspace.call(tree.restart)
        yield tree


def note_if_first(job: Job) -> None:
    """Spares the first node of a run a look at all the files. Call it just before that."""
    others = (node for name, node in job.run.state.nodes.items() if name != job.name)
    if job.attempts == 1 and not job.parent and not any(node.attempts for node in others):
        job.workspace.begin_first_node()


async def _set_up(job: Job, tree: "Worktree") -> None:
    run, printed = job.run, bytearray()

    def keep_the_end(data: bytes) -> None:
        printed.extend(data)
        del printed[:-_SHOWN_BYTES]

    try:
        process = run.processes.start(
            [find_bash(), "-c", run.settings.worktree_setup],
            cwd=tree.path,
            env={**Resolver(job, tree.path).environment(), "DAGE_WORKSPACE": str(run.root)},
            stdout=keep_the_end,
            stderr=keep_the_end,
        )
        async with process, asyncio.timeout(job.node.timeout or None):
            code = await process.wait()
        cause = f"failed with exit status {code}" if code else ""
    except TimeoutError:
        cause = f"timed out after {job.node.timeout:g}s"
    except OSError as error:
        cause = f"could not start ({error})"
    if cause:
        text = printed.decode(errors="replace").strip()
        last_line = one_line(text.rpartition("\n")[2], 160)
        raise NodeFailure(f"worktree_setup {cause}{f': {last_line}' * bool(last_line)}", text)
