"""Waits for a person."""

import asyncio

from dage_nb.engine import events as ev
from dage_nb.nodes.capture import Capture
from dage_nb.nodes.job import Job
from dage_nb.nodes.resolve import Resolver
from dage_nb.nodes.result import NodeFailure, Result, one_line


async def run_approval(job: Job, resolver: Resolver, capture: Capture) -> Result:
    answer = await ask_person(job, resolver.render(job.node.body) or f'Go on past "{job.name}"?')
    result = Result(replayed=bool(job.run.options.playback))
    if answer.decision == "reject":
        return result.fail(f"rejected: {one_line(answer.note)}" if answer.note else "rejected")
    result.output = answer.note.strip()
    return result


async def ask_person(job: Job, question: str, proposal: str = "") -> ev.NodeAnswered:
    """Raises NodeFailure when there is nobody to ask."""
    run = job.run
    # An item of a map is approved along with the map.
    if {job.name, job.scope.prefix + job.home}.intersection(run.options.approve):
        answer = ev.NodeAnswered(job.name, "approve")
    elif playback := run.options.playback:
        answer = playback.decision(job)
    elif not run.options.can_ask:
        raise NodeFailure(f"there is nobody to ask for approval. Pass --approve {job.name}")
    else:
        future = run.questions[job.name] = asyncio.get_running_loop().create_future()
        run.runner.release(job.name)
        run.emit(ev.NodeWaiting(job.name, question, proposal))
        try:
            answer = await future
        finally:
            del run.questions[job.name]
    run.emit(answer)
    return answer
