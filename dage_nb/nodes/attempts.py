"""One try at a node's own work, within its timeout, and the retries after it."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path

from dage_nb.nodes.approval import run_approval
from dage_nb.nodes.capture import Capture
from dage_nb.nodes.checks import check
from dage_nb.nodes.cluster.finding import is_remote
from dage_nb.nodes.expanding.subflow import run_subflow
from dage_nb.nodes.files.placement import placed
from dage_nb.nodes.files.scratch import in_scratch
from dage_nb.nodes.job import Job
from dage_nb.nodes.python.run import run_python
from dage_nb.nodes.resolve import Resolver
from dage_nb.nodes.result import NodeFailure, Result, one_line
from dage_nb.nodes.shell import run_shell

_LONGEST_BACKOFF = 3600.0
_MOST_LOST_WORKERS = 3  # the node itself may be what kills them


async def _run_agent(job: Job, resolver: Resolver, capture: Capture) -> Result:
    from dage_nb.nodes.agent.run import run_agent  # a flow without agents starts sooner

    return await run_agent(job, resolver, capture)


_BY_TYPE: dict[str, Callable[[Job, Resolver, Capture], Awaitable[Result]]] = {
    "agent": _run_agent,
    "approval": run_approval,
    "flow": run_subflow,
    "python": run_python,
    "shell": run_shell,
}


async def run_with_retries(job: Job) -> Result:
    retry = job.node.retry
    delay = retry.backoff
    # A person's no is final.
    for _ in range(0 if job.node.type == "approval" else retry.max):
        if (result := await attempt(job)).ok or result.refused:
            return result
        job.attempt_failed(result)
        if delay:
            job.run.runner.release(job.name)
            await asyncio.sleep(min(delay, _LONGEST_BACKOFF))
            await job.run.runner.reclaim(job.name)
            delay *= retry.factor
    return await attempt(job)


async def attempt(job: Job) -> Result:
    place = in_scratch if job.node.scratch else placed
    if not is_remote(job.node):
        job.begin_attempt()
        if (playback := job.run.options.playback) and job.node.type == "agent":
            return await playback.attempt(job, place, _work)
        return await place(job, _work)
    # Losing its worker costs a node none of its retries.
    for left in reversed(range(_MOST_LOST_WORKERS if job.node.idempotent else 1)):
        job.attempts += 1  # it is announced once a worker begins it
        result = await place(job, _work)
        if not (result.worker_lost and left):
            break
        job.attempt_failed(result)
    return result


async def _work(job: Job, root: Path) -> Result:
    node, resolver, capture = job.node, Resolver(job, root), Capture(job)
    try:
        if is_remote(node):
            from dage_nb.nodes.cluster.attempt import begin

            work = await begin(job, resolver, capture)
        else:
            work = _BY_TYPE[node.type](job, resolver, capture)
        result = capture.into(
            await (_within(node.timeout, work, capture) if node.timeout else work)
        )
        return check(job, resolver, result) if result.ok else result
    except NodeFailure as failure:
        return capture.into(failure.result())
    finally:
        capture.close()


async def _within(seconds: float, work: Awaitable[Result], capture: Capture) -> Result:
    try:
        async with asyncio.timeout(seconds) as timer:
            return await work
    except TimeoutError:
        if not timer.expired():
            raise
    reason, is_agent = f"timed out after {seconds:g}s", capture.job.node.type == "agent"
    result = capture.into(Result())
    if is_agent and result.error:  # such as the fault that it was waiting out
        reason += f": {one_line(result.error.splitlines()[-1])}"
    return result.fail(reason, repairable=not is_agent)
