"""What a failure or a skip means for the nodes after it, where the edges alone don't say."""

from dage_nb.runtime.job import Job, Scope


def refusal_before(job: Job) -> Job | None:
    """For `join: checked`: a gate or an approval on any path to the job that has said no."""
    awaited = (job.scope.jobs.get(name) for name in job.node.awaited if job.in_graph)
    return next((one for one in awaited if one and one.node.is_barrier and _blocks(one)), None)


def final_of(scope: Scope) -> Job:
    """The job whose output is that of a flow that has succeeded."""
    final = scope.jobs[scope.graph.final]
    if final.outcome.ok or not scope.graph.settings.fallback:
        return final
    jobs = (scope.jobs[name] for name in reversed(scope.graph.nodes))
    return next((job for job in jobs if job.outcome.ok), final)


def _blocks(job: Job) -> bool:
    return job.outcome.status == "failed" and not job.is_optional
