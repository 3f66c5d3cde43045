"""What a failure or a skip means for the nodes after it, where the edges alone don't say."""

from dage_nb.runtime.job import JOBS, Job, Scope


def refusal_before(job: Job) -> Job | None:
    """For a node that joins on any one: a gate or an approval before it that has not said yes."""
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
    """Whether it failed, or a failure kept it from running. One that `when` skipped does not."""
    cause = JOBS.of(job.run).get(job.outcome.blocked_by or "", job)
    return cause.outcome.status == "failed" and not job.is_optional
