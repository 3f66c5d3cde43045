"""Which nodes an approval reviews, and which reviews a node's work still waits for."""

from collections.abc import Iterable

from dage_nb.flow.graph import dependants_of, reachable
from dage_nb.reuse.relatives import WHOLE_FLOW
from dage_nb.runtime.job import JOBS, Job


def reviewed_jobs(approval: Job) -> list[Job]:
    """The nodes that lead to it since the last review, each after those that it waits for."""
    before = reachable(_upstream(approval), _upstream)
    reviews = [job for job in before if job.node.review and job.outcome.ok]
    jobs = before - reachable(reviews, _upstream)
    scopes = dict.fromkeys(level.scope for level in reversed([*approval.lineage()]))
    ordered = (scope.jobs[name] for scope in scopes for name in scope.graph.order)
    return [job for job in ordered if job in jobs]


def nearest_agents(approval: Job, jobs: list[Job]) -> list[Job]:
    """The last agents before it. If there is none, its own dependencies that did work."""

    def is_author(job: Job) -> bool:
        return job.node.kind.calls_model and job.node.role != "gate"

    near = reachable(_upstream(approval), lambda job: () if is_author(job) else _upstream(job))
    done = [
        job for job in jobs if job.outcome.status != "skipped" and not job.node.kind.asks_person
    ]
    agents = [job for job in done if job in near and is_author(job)]
    return agents or [job for job in done if job in _upstream(approval)]


def rests_on(authors: Iterable[Job], jobs: list[Job]) -> list[Job]:
    """Those of the jobs that are behind an author, or behind what that is a part of."""
    touched, behind = {level for author in authors for level in author.lineage()}, []
    for job in jobs:
        if job not in touched and not touched.isdisjoint(_upstream(job)):
            touched.add(job)
            behind.append(job)
    return behind


def awaits_review(author: Job) -> bool:
    """Whether a review stands behind the job, and none of those has approved its work yet."""
    reviews = []
    for level in author.lineage():
        scope = level.scope
        nodes = scope.graph.nodes
        if not scope.owner:
            nodes = {**WHOLE_FLOW.of(author.run).nodes, **nodes}
        if level.in_graph and any(node.review for node in nodes.values()):
            dependants = dependants_of({name: node.upstream for name, node in nodes.items()})
            behind = reachable([level.home], dependants.__getitem__)
            reviews += [scope.prefix + name for name in behind if nodes[name].review]
    results = (job.result for job in map(JOBS.of(author.run).get, reviews) if job)
    return bool(reviews) and not any(result and result.ok for result in results)


def _upstream(job: Job) -> list[Job]:
    """Its dependencies that have ended. The first nodes of a sub-flow have their owner's."""
    level = next((one for one in job.lineage() if one.in_graph and one.node.upstream), job)
    others = (level.scope.jobs[name] for name in level.node.upstream)
    return [other for other in others if other.result]
