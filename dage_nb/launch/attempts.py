"""One try at a node's own work, within its timeout, and the retries after it."""

import asyncio
from collections.abc import Awaitable
from pathlib import Path

from dage_nb.control.checks import check
from dage_nb.control.gates.baseline import against_baseline
from dage_nb.control.outputs import check_written, outputs_before
from dage_nb.control.placement.placement import placed
from dage_nb.control.placement.scratch import in_scratch
from dage_nb.flow.phrases import one_line
from dage_nb.launch.node_types import RUNNERS
from dage_nb.processes.deadlines import deadline
from dage_nb.runtime.budget import within_budget
from dage_nb.runtime.capture import Capture
from dage_nb.runtime.job import Job
from dage_nb.runtime.references import Resolver
from dage_nb.runtime.remote import REMOTE_HOST
from dage_nb.runtime.responder import RESPONDER
from dage_nb.runtime.result import NodeFailure, Result

_LONGEST_BACKOFF = 3600.0


async def run_with_retries(job: Job) -> Result:
    retry = job.node.retry
    delay, job.correction = retry.backoff, ""
    # A person's no is final.
    for _ in range(0 if job.node.kind.asks_person else retry.max):
        if (result := await attempt(job)).ok or result.refused:
            return result
        job.attempt_failed(result)
        if delay:
            job.run.runner.release(job.name)
            await asyncio.sleep(min(delay, _LONGEST_BACKOFF))
            await job.run.runner.reclaim(job.name)
            delay *= retry.factor
    return await attempt(job)


def attempt(job: Job) -> Awaitable[Result]:
    if job.node.kind.calls_model:
        return within_budget(job, lambda: _attempt(job))
    return _attempt(job)


async def _attempt(job: Job) -> Result:
    place = in_scratch if job.node.scratch else placed
    if job.node.is_remote:
        return await REMOTE_HOST.of(job.run).attempt(job, lambda: place(job, _work))
    job.begin_attempt()
    if job.node.kind.calls_model:
        return await RESPONDER.of(job.run).attempt(job, place, _work)
    return await place(job, _work)


async def _work(job: Job, root: Path) -> Result:
    node, resolver, capture = job.node, Resolver(job, root), Capture(job)
    try:
        before = outputs_before(job, resolver)
        if node.is_remote:
            work = await REMOTE_HOST.of(job.run).start(resolver, capture)
        else:
            work = RUNNERS[node.type](job, resolver, capture)
        result = capture.into(
            await (_within(node.timeout, work, capture) if node.timeout else work)
        )
        if node.baseline:
            result = against_baseline(job, root, capture, result)
        result = check(job, resolver, result) if result.ok else result
        check_written(job, resolver.root, before, result)
        return result
    except NodeFailure as failure:
        return capture.into(failure.result())
    finally:
        capture.close()


async def _within(seconds: float, work: Awaitable[Result], capture: Capture) -> Result:
    try:
        async with deadline(seconds) as timer:
            return await work
    except TimeoutError:
        if not timer.expired():
            raise
    reason, calls_model = f"timed out after {seconds:g}s", capture.job.node.kind.calls_model
    result = capture.into(Result())
    if calls_model and result.error:  # such as the fault that it was waiting out
        reason += f": {one_line(result.error.splitlines()[-1])}"
    return result.fail(reason, repairable=not calls_model)
