"""A node's life in a run: its guards, reuse, its work, and its end."""

import asyncio
import contextlib
import re
import traceback
from collections.abc import Awaitable, Callable
from functools import partial

from dage_nb.nodes.attempts import run_with_retries
from dage_nb.nodes.cluster.values import fetch_final_output, fetch_read, fetch_referenced
from dage_nb.nodes.context import RunContext
from dage_nb.nodes.expanding.branches import claim_win, run_branches
from dage_nb.nodes.expanding.loop import run_loop
from dage_nb.nodes.expanding.map import run_map
from dage_nb.nodes.gates.commit import forget_committed
from dage_nb.nodes.gates.gate import run_gate, run_gate_in_parts
from dage_nb.nodes.gates.rework import run_reworked
from dage_nb.nodes.gates.scoring import run_scored
from dage_nb.nodes.job import Job
from dage_nb.nodes.resolve import Resolver
from dage_nb.nodes.result import NodeFailure, Result, one_line
from dage_nb.nodes.reuse import decision

_DISCOVERY = re.compile(r"\[DISCOVERY:\s*([^\]]{1,2000})\]")


class NodeExecutor:
    def __init__(self, run: RunContext) -> None:
        self._run = run

    async def execute(self, name: str) -> bool:
        job = self._run.jobs[name]
        try:
            result = await _live(job)
        except asyncio.CancelledError:
            result = Result("cancelled", reason=_why_cancelled(job))
        except NodeFailure as failure:
            result = failure.result()
        except Exception as error:  # from git, the disk or a user's object: the run must go on
            result = Result("failed", reason=one_line(str(error) or repr(error)))
            result.error = traceback.format_exc()
        job.end(result)
        if result.ok:
            _spread(job, result)
            return True
        if result.status == "skipped":
            return result.blocked_by is None
        return result.status == "failed" and job.node.optional

    def skip(self, name: str, root: str) -> None:
        root = self._run.jobs[root].outcome.blocked_by or root
        status = self._run.jobs[root].outcome.status
        how = "failed" if status == "failed" else f"was {status}"
        self._run.jobs[name].end(Result("skipped", reason=f'"{root}" {how}', blocked_by=root))

    def drop(self, name: str) -> None:
        job = self._run.jobs[name]
        job.end(Result("cancelled", reason=_why_cancelled(job)))


async def _live(job: Job) -> Result:
    node, run = job.node, job.run
    if gate := run.revoked.get(job.name):
        return Result("skipped", reason=f'"{gate}" failed', blocked_by=gate)
    if node.references:
        if any(ref.name == "default_branch" and ref.root == "run" for _, ref in node.references):
            run.default_branch = await run.workspace.default_branch()
        if run.cluster:
            await fetch_referenced(job)
    if skipped := guard_result(job):
        return skipped
    if run.cluster:
        await fetch_read(job)
    result = decision.stored_result(job) or await _work(job)
    if result.remote:
        await fetch_final_output(job, result)
    if run.options.playback:
        await run.options.playback.hold_racer(job)
    if node.adaptive and result.ok:
        from dage_nb.nodes.expanding.replan import replan

        with contextlib.suppress(asyncio.CancelledError):  # its own work is done, and paid for
            await replan(job, result)
    if result.ok:
        decision.seal(job, result)
    return result


def guard_result(job: Job) -> Result | None:
    for key, guard in (("when", job.node.when), ("condition", job.node.condition)):
        if guard and not Resolver(job).holds(guard):
            reason = f'the `{key}` of "{job.name}" is false: {one_line(guard.template.source)}'
            return Result("skipped", reason=reason, blocked_by=job.name if key == "when" else None)
    return None


def _work(job: Job) -> Awaitable[Result]:
    node = job.node
    if node.over is not None or node.branches:
        parts = run_branches if node.over is None else run_map
        return run_gate_in_parts(job, parts) if node.role == "gate" else parts(job)
    work: Callable[[Job], Awaitable[Result]] = run_loop if node.until else run_with_retries
    if node.role != "gate":
        return work(job)
    if node.eval or node.score:
        work = partial(run_scored, work)
    return run_gate(job, partial(run_reworked, work) if node.rework else work)


def _spread(job: Job, result: Result) -> None:
    """What a success means for the rest of the run."""
    run, node = job.run, job.node
    if "[DISCOVERY:" in result.output and not job.children:
        run.discoveries += [f"- {job.name}: {fact}" for fact in _DISCOVERY.findall(result.output)]
    if node.recheck and node.role == "gate" and job.in_graph and not job.sandbox:
        run.rechecked.append(job)
    if result.reused and node.role == "gate" and not job.outer_gate():
        forget_committed(job)
    if job.parent:
        claim_win(job)


def _why_cancelled(job: Job) -> str:
    rivals = job.parent.children if job.parent and job.parent.node.pick == "first" else ()
    winner = next((rival for rival in rivals if rival.result and rival.result.ok), None)
    return f'"{winner.name}" was first' if winner else "cancelled"
