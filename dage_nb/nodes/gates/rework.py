"""`rework`: when a gate fails, its dependencies run again, and are told why."""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from dage_nb.nodes.capture import LAST_WORDS
from dage_nb.nodes.gates.gate import is_rechecking, recheck
from dage_nb.nodes.job import Job, detached
from dage_nb.nodes.result import Result
from dage_nb.nodes.reuse.decision import is_unit, open_receipt, seal


async def run_reworked(check: Callable[[Job], Awaitable[Result]], gate: Job) -> Result:
    result = await check(gate)
    for _ in range(0 if is_rechecking(gate) else gate.node.rework):
        if result.ok or not result.repairable or not (authors := _authors(gate)):
            break
        gate.attempt_failed(result)
        setback = None
        for author in authors:
            if not (again := await _redo(author, gate, result)).ok:
                setback = f'"{author.name}" then failed: {again.reason}'
                break
        if setback := await recheck(gate) or setback:
            return result.fail(f"{result.reason}; {setback}")
        await gate.run.runner.reclaim(gate.name)
        open_receipt(gate)  # it now judges other results
        result = await check(gate)
    return result


def _authors(gate: Job) -> list[Job]:
    """Its dependencies that did work, each after those that it waits for."""
    scope = gate.scope
    deps = set(scope.jobs[gate.home].node.deps)
    jobs = (scope.jobs[name] for name in scope.graph.order if name in deps)
    return [job for job in jobs if job.result and job.result.ok and job.node.type != "approval"]


async def _redo(author: Job, gate: Job, failure: Result) -> Result:
    node = detached(author.node, rework=0, agent=author.agent_spec())
    again = author.child(gate.unique(author.name), node, "rework")
    again.parent, again.sandbox = gate, gate.sandbox
    said = (failure.output if gate.node.type == "agent" else failure.last_words)[-LAST_WORDS:]
    again.briefing = f'The check "{gate.name}" refused the last try: {failure.reason}\n{said}'
    gate.run.forced.add(again.name)  # a stored result is the one that was refused
    await gate.run_children([again])
    if again.outcome.ok:
        _supersede(author, again)
    return again.outcome


def _supersede(first: Job, again: Job) -> None:
    """The second result stands for the first, in its children too: a later run keeps those."""
    whole = is_unit(first)
    seconds = {child.name.removeprefix(again.name): child for child in again.children}
    for child in () if whole else first.children:
        if (second := seconds.get(child.name.removeprefix(first.name))) and second.outcome.ok:
            _supersede(child, second)
    if (old := first.receipt) and (new := again.receipt):
        files = new.files and tuple(sorted({*new.files, *(old.files or ())}))
        parts = new.parts if again.node.upstream else old.parts  # within a sub-flow
        first.receipt = replace(
            new, parts=parts, patches=old.patches + new.patches, files=files or old.files
        )
        if not whole:  # as a later run will, from its children
            first.receipt.lineage = ""
            seal(first, again.outcome)
    first.changeset = again.changeset or first.changeset
    first.end(again.outcome)
