"""Whether a node could run at the same time as a writer or a gate."""

from dage_nb.flow import graph
from dage_nb.runtime.job import Job


def could_overlap(job: Job) -> bool:
    """Whether a writer or a gate could run beside it. The graph alone decides, not timing."""
    for level in job.lineage():
        parent = level.parent
        if level.in_graph:
            if _has_unordered_writer(level):
                return True
        elif parent and parent.sandbox is not level.sandbox:
            return False  # a competing branch has its copy to itself
        elif parent and not level.origin and len(parent.children) > 1:
            if parent.node.expands != "turns":  # those come one after the other
                return True
    return False


def _has_unordered_writer(job: Job) -> bool:
    nodes = job.scope.graph.nodes
    # Only `needs` orders at a distance: the other edges can be met while an ancestor still runs.
    edges = {name: node.needs for name, node in nodes.items()}
    ordered = graph.reachable([job.home], edges.__getitem__).union(job.node.after)
    ordered |= graph.reachable([job.home], graph.dependants_of(edges).__getitem__)
    return any(
        name not in ordered
        and job.home not in node.after
        and node.role != "context"
        and node.kind.writes_files
        for name, node in nodes.items()
    )
