"""`recheck`: a gate that has passed runs again after a later repair."""

from msgspec.structs import replace

from dage_nb.flow import graph
from dage_nb.reuse.state import FORCED
from dage_nb.runtime.context import RunLocal
from dage_nb.runtime.job import Job, detached

_WATCHING = RunLocal(lambda _: list[Job]())  # passed gates that run again after a repair
_REVOKED = RunLocal(lambda _: dict[str, str]())


def watch_for_repairs(gate: Job) -> None:
    """Notes a gate that has passed, if it asks to be checked again."""
    if gate.node.recheck and gate.in_graph and not gate.sandbox:
        _WATCHING.of(gate.run).append(gate)


def broken_gate_before(job: Job) -> str | None:
    """The gate that let the job through, and that a repair has broken since."""
    return _REVOKED.of(job.run).get(job.name)


def is_rechecking(job: Job) -> bool:
    """Whether it is part of a second check, which only looks and changes nothing."""
    return any(level.origin == "recheck" for level in job.lineage())


def second_check(gate: Job, after: Job) -> Job:
    name = after.unique(f"_recheck_{gate.name}@{after.name}")
    again = gate.child(name, detached(gate.node, recheck=False), "recheck")
    again.parent, again.sandbox = after, after.sandbox
    FORCED.of(after.run).add(name)  # nor may its parts be kept
    return again


async def recheck(job: Job) -> str | None:
    """Runs the gates that ask for it, now that this one has had files changed."""
    again = {gate: second_check(gate, job) for gate in _WATCHING.of(job.run) if gate.outcome.ok}
    await job.run_children(list(again.values()))
    broken = [gate for gate, check in again.items() if not check.outcome.ok]
    for gate in () if job.sandbox else broken:
        failure = again[gate].outcome
        gate.end(replace(failure, reason=f'the repair of "{job.name}" broke it: {failure.reason}'))
        _block_behind(gate)
    return f'its repair broke "{broken[0].name}"' if broken else None


def _block_behind(gate: Job) -> None:
    """Stops the dependants that have yet to start, which the scheduler has let through."""
    edges = {name: node.needs for name, node in gate.scope.graph.nodes.items()}
    behind = graph.reachable([gate.home], graph.dependants_of(edges).__getitem__)
    if not gate.is_optional:
        _REVOKED.of(gate.run).update({gate.scope.prefix + name: gate.name for name in behind})
