"""Repeats a node until its condition holds."""

from collections.abc import Awaitable, Callable

from dage_nb.runtime.job import Job
from dage_nb.runtime.references import Resolver
from dage_nb.runtime.result import Result


async def run_loop(iterate: Callable[[Job], Awaitable[Result]], job: Job) -> Result:
    node = job.node
    assert node.until
    unmet = f"`{node.until.template.source}`"
    job.previous, job.feedback = None, ""
    for job.iteration in range(1, node.max_iterations + 1):
        result = await iterate(job)
        if not result.ok:
            if not node.reflexion or job.iteration == node.max_iterations:
                return result
            job.attempt_failed(result)
            cause = f"failed: {result.reason}"
        else:
            earlier: Result | None = job.previous
            job.previous = result
            if Resolver(job).holds(node.until):
                return result
            if node.converge and earlier and earlier.output == result.output:
                if any(reference.root != "loop" for reference in node.until.template.references):
                    message = (
                        f'"{job.name}" ended because its output repeats, but {unmet} is false.'
                    )
                    job.run.warn(message, job.name)
                return result
            cause = f"did not yet meet {unmet}"
        job.feedback = f"Your last try {cause}. Its output ended:\n{result.output[-2000:]}"
    return result.fail(
        f"{unmet} still doesn't hold after {node.max_iterations} iterations", repairable=True
    )
