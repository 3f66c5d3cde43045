"""`rework`: when a gate fails, its dependencies run again, and are told why."""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from dage_nb.control.gates.recheck import is_rechecking, recheck
from dage_nb.flow.child_names import renamed
from dage_nb.reuse.decision import is_unit, open_receipt, seal
from dage_nb.reuse.state import FORCED, RECEIPTS, receipt_of, stored_receipt
from dage_nb.runtime.capture import LAST_WORDS
from dage_nb.runtime.job import Job, detached
from dage_nb.runtime.result import Result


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
    return [job for job in jobs if job.result and job.result.ok and not job.node.kind.asks_person]


async def _redo(author: Job, gate: Job, failure: Result) -> Result:
    node = detached(author.node, rework=0, agent=author.agent_spec())
    again = author.child(gate.unique(author.name), node, "rework")
    again.parent, again.sandbox = gate, gate.sandbox
    said = (failure.output if gate.node.kind.calls_model else failure.last_words)[-LAST_WORDS:]
    again.briefing = f'The check "{gate.name}" refused the last try: {failure.reason}\n{said}'
    FORCED.of(gate.run).add(again.name)  # a stored result is the one that was refused
    await gate.run_children([again])
    if again.outcome.ok:
        _supersede(author, again)
    return again.outcome


def _supersede(first: Job, again: Job) -> None:
    """Lets the second result stand for the first, in its children too: a later run keeps those."""
    whole = is_unit(first)
    seconds = {
        renamed(child.name, again.name, first.name): child
        for child in again.children
        if not child.origin
    }
    for child in () if whole else first.children:
        if (second := seconds.get(child.name)) and second.outcome.ok:
            _supersede(child, second)
    if (old := receipt_of(first)) and (new := receipt_of(again)):
        files = new.files and tuple(sorted({*new.files, *(old.files or ())}))
        parts = new.parts if again.node.upstream else old.parts  # within a sub-flow
        receipt = RECEIPTS.of(first.run)[first] = replace(
            new, parts=parts, patches=old.patches + new.patches, files=files or old.files
        )
        if not whole:  # as a later run will, from its children
            receipt.lineage = ""
            seal(first, again.outcome)
    first.changeset = again.changeset or first.changeset
    first.end(again.outcome, stored_receipt(first))
