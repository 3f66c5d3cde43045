"""`fresh: true`: the files follow from the flow alone, with no work that this run wouldn't make."""

from collections import Counter

from dage_nb.changes.ledger import Work
from dage_nb.control.follow_ups import turn_jobs
from dage_nb.control.replacing.taking_back import (
    TURN,
    changes_in_use,
    restored_result,
    take_back,
    work_behind,
)
from dage_nb.control.standing_work import EARLIER
from dage_nb.flow.child_names import any_item_or_try, is_part_of, path_of, without_try
from dage_nb.reuse import decision
from dage_nb.reuse.cache_key import is_edited
from dage_nb.reuse.receipts import Receipt, receipt_in
from dage_nb.reuse.relatives import WHOLE_FLOW
from dage_nb.reuse.state import HISTORY, RECEIPTS
from dage_nb.runtime.context import RunContext, RunLocal
from dage_nb.runtime.job import Job, Scope
from dage_nb.runtime.result import Result
from dage_nb.store.index import key_of

_CLEARED = RunLocal(lambda _: set[Job]())  # the parents whose vanished parts have been taken back


async def clear_outdated(run: RunContext, scope: Scope) -> None:
    """Takes back the work of edited and vanished agents, before the run. Raises NodeFailure."""
    earlier, declared = EARLIER.of(run), WHOLE_FLOW.of(run).nodes
    outdated = [work for work in earlier.by_agents() if work.owner not in declared]
    for job in scope.jobs.values() if earlier.standing else ():
        node = job.node
        if (
            node.kind.is_agent
            and node.role != "gate"
            and not (node.branches and node.pick == "all")
        ):
            own, will_run = earlier.of(job.name), bool(decision.ruled_out(job))
            edited = [w for w in own if will_run or _is_of_another_definition(job, w)]
            latest = HISTORY.of(run).latest(job.name)
            then = receipt_in(latest) if latest else None
            if edited or (then and is_edited(job, then.parts)):
                outdated += edited + work_behind(job)
    await take_back(run, outdated)


async def stored_result(job: Job) -> Result | None:
    """The job's stored result, with its files put back if need be. Else it clears the way."""
    async with TURN.of(job.run):
        if job.parent and job.parent not in _CLEARED.of(job.run):
            await _clear_vanished_parts(job.parent)
        result, node = decision.stored_result(job), job.node
        if not node.kind.is_agent or node.role == "gate" or not decision.is_unit(job):
            return result
        own = _own_work(job)
        if result:
            if job.in_graph and (
                others := [w for w in own if w.change not in changes_in_use(job.run)]
            ):
                await take_back(job.run, others)
            return result
        is_new_work = node.role != "context" or decision.is_cached(job)
        await take_back(job.run, own + work_behind(job) if is_new_work else own)
        return await restored_result(job)


async def clear_skipped(job: Job, *, with_branch: bool) -> None:
    """Takes back the work of a node that a guard leaves out this time."""
    if job.in_graph:
        async with TURN.of(job.run):
            await take_back(job.run, _parts_of(job) + (work_behind(job) if with_branch else []))


async def clear_dropped_parts(job: Job) -> None:
    """Takes back, as a node ends, the turns that it no longer has, or the items of an empty map."""
    async with TURN.of(job.run):
        if job.node.expands == "map" and not job.children:
            await _clear_vanished_parts(job)
        elif job.node.expands == "turns" and job.in_graph:
            await take_back(job.run, EARLIER.of(job.run).of(job.name))


async def _clear_vanished_parts(parent: Job) -> None:
    """Takes back the work of the items, branches or sub-flow nodes that it no longer has."""
    _CLEARED.of(parent.run).add(parent)
    if not (parts := _parts_of(parent)):
        return
    children = {any_item_or_try(child.name) for child in parent.children}
    helpers = [work for work in parts if work.origin and work.node != work.owner]
    gone = [
        work
        for work in parts
        if work not in helpers
        and not any(is_part_of(any_item_or_try(work.node), name) for name in children)
    ]
    if parent.node.expands in ("map", "branches"):
        gone += _of_no_item(parent)
    if parent.node.expands == "map":
        gone += _of_no_compound_item(parent, parts)
    await take_back(parent.run, gone + work_behind(parent) if gone else [])


def _is_of_another_definition(job: Job, work: Work) -> bool:
    then = EARLIER.of(job.run).receipt_of(work)
    return not then or is_edited(job, then.parts)


def _own_work(job: Job) -> list[Work]:
    """For an item, the work that was made under its key. The rest is its siblings'."""
    earlier = EARLIER.of(job.run)
    if all(
        level.node.expands not in ("map", "branches") for level in job.lineage() if level is not job
    ):
        return earlier.of(job.name)
    keys = _keys(RECEIPTS.of(job.run)[job])
    return [work for work in earlier.of(job.name) if keys & _keys(earlier.receipt_of(work))]


def _of_no_item(parent: Job) -> list[Work]:
    """The work of earlier items for which no item with the same key is left."""
    earlier = EARLIER.of(parent.run)
    items = [child for child in parent.children if not child.origin and decision.is_unit(child)]
    wanted = Counter(
        key
        for item in items
        if not decision.ruled_out(item)
        for key in _keys(decision.open_receipt(item))
    )
    kept: dict[tuple[str, str], bool] = {}
    family = earlier.of(parent.name) if items or not parent.children else []
    works = [
        work for work in family if is_part_of(work.node, parent.name)
    ]  # not other outer items'
    for work in reversed(works):
        if (sample := (work.run, work.node)) not in kept:
            keys = _keys(earlier.receipt_of(work))
            kept[sample] = any(wanted[key] > 0 for key in keys)
            wanted.subtract(keys if kept[sample] else ())
    return [work for work in works if not kept[work.run, work.node]]


def _of_no_compound_item(parent: Job, parts: list[Work]) -> list[Work]:
    """The same where an item has children: its follow-ups, its branches or a sub-flow's nodes."""
    run, kept = parent.run, set[tuple[str, str]]()
    items = [child for child in parent.children if not child.origin]
    if not items or decision.is_unit(items[0]) or parent.node.role == "gate":
        return []
    history, earlier = HISTORY.of(run), EARLIER.of(run)
    for item in items:
        known_by = next(turn_jobs(item)) if item.node.expands == "turns" else item
        keys = _keys(decision.open_receipt(known_by))
        found = [(one.run, without_try(one.name)) for key in keys for one in history.samples(key)]
        if free := [one for one in found if one not in kept]:
            kept.add(max(free, key=lambda one: one[0]))
        elif run.options.resume and history.last_run:  # one that failed has left no key
            kept.add((history.last_run, item.name))

    def is_kept(work: Work) -> bool:
        steps = path_of(work.node).steps[len(path_of(parent.name).steps) :]
        item = parent.name + "".join(map(str, steps[:1]))
        return (work.run, item) in kept and bool(work.origin or earlier.receipt_of(work))

    return [work for work in parts if not is_kept(work)]


def _keys(receipt: Receipt | None) -> set[str]:
    return {receipt.key or key_of(receipt.parts), key_of(receipt.parts)} if receipt else set()


def _parts_of(job: Job) -> list[Work]:
    return [work for work in EARLIER.of(job.run).by_agents() if is_part_of(work.node, job.name)]
