"""`fresh`: an agent starts from files that hold none of its own earlier work.

What is known to be outdated is taken back before any node starts, so that the user's edits stop
the run before it spends. The rest is taken back as each agent turns out to run again.
"""

import asyncio
from collections import Counter
from collections.abc import Iterable, Sequence

from dage_nb.changes.change_set import ChangeSet, load_change
from dage_nb.changes.presence import is_there
from dage_nb.control.earlier_work import EARLIER, is_own_work
from dage_nb.control.follow_ups import turn_jobs
from dage_nb.engine import events as ev
from dage_nb.flow.child_names import any_item_or_try, is_part_of, without_try
from dage_nb.flow.phrases import listed
from dage_nb.reuse import decision, samples
from dage_nb.reuse.cache_key import is_edited
from dage_nb.reuse.receipts import Receipt, receipt_in
from dage_nb.reuse.relatives import WHOLE_FLOW, names_behind
from dage_nb.reuse.state import HISTORY, RECEIPTS
from dage_nb.runtime.context import RunContext, RunLocal
from dage_nb.runtime.job import Job, Scope
from dage_nb.runtime.result import NodeFailure, Result
from dage_nb.store.history import Record, Work
from dage_nb.store.index import key_of
from dage_nb.store.runs import keep_stored
from dage_nb.undo.landing import EditsInTheWay, FilesUnchanged, put_in_place, take_back
from dage_nb.workspace.states import printable

_TURN = RunLocal(lambda _: asyncio.Lock())
_CLEARED = RunLocal(lambda _: set[Job]())  # the parents whose vanished parts have been taken back


async def clear_outdated(run: RunContext, scope: Scope) -> None:
    """Takes back the work of edited and vanished agents, before the run. Raises NodeFailure."""
    if run.options.alone:  # only the nodes that run take theirs back
        return
    earlier, declared = EARLIER.of(run), WHOLE_FLOW.of(run).nodes
    outdated = [work for work in earlier.by_agents() if work.owner not in declared]
    for job in scope.jobs.values() if earlier.in_place else ():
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
                outdated += edited + _behind(job)
    await _take_back(run, outdated)


async def stored_result(job: Job) -> Result | None:
    """The job's stored result, with its files put back if need be. Else it clears the way."""
    if not is_own_work(job) or (job.run.options.alone and not decision.ruled_out(job)):
        return decision.stored_result(job)
    async with _TURN.of(job.run):
        if job.parent and job.parent not in _CLEARED.of(job.run):
            await _clear_vanished_parts(job.parent)
        result, node = decision.stored_result(job), job.node
        if not node.kind.is_agent or node.role == "gate" or not decision.is_unit(job):
            return result
        own = _own_work(job)
        if result:
            if job.in_graph and (others := [w for w in own if w.change not in _in_use(job.run)]):
                await _take_back(job.run, others)
            return result
        is_new_work = node.role != "context" or decision.is_cached(job)
        await _take_back(job.run, own + _behind(job) if is_new_work else own)
        return await _restored(job)


async def clear_skipped(job: Job, *, with_branch: bool) -> None:
    """Takes back the work of a node that a guard leaves out this time."""
    if is_own_work(job) and job.in_graph:
        async with _TURN.of(job.run):
            await _take_back(job.run, _parts_of(job) + (_behind(job) if with_branch else []))


async def clear_dropped_parts(job: Job) -> None:
    """Takes back, as a node ends, the turns that it no longer has, or the items of an empty map."""
    if is_own_work(job):
        async with _TURN.of(job.run):
            if job.node.expands == "map" and not job.children:
                await _clear_vanished_parts(job)
            elif job.node.expands == "turns" and job.in_graph:
                await _take_back(job.run, EARLIER.of(job.run).of(job.name))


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
    await _take_back(parent.run, gone + _behind(parent) if gone else [])


def restorable(job: Job) -> Record | None:
    """A stored result with the job's key whose work `fresh` itself has taken back."""
    set_aside = EARLIER.of(job.run).set_aside
    if (
        not set_aside
        or not decision.is_cached(job)
        or job.run.options.force
        or decision.ruled_out(job)
    ):
        return None
    for record in samples.with_its_key(job):
        if (then := receipt_in(record)) and then.changes and set_aside.issuperset(then.changes):
            return record
    return None


async def _restored(job: Job) -> Result | None:
    record = restorable(job)
    if not record or not (then := receipt_in(record)):
        return None
    try:
        landed = await put_in_place(job.workspace, then.changes)
    except FilesUnchanged:  # its work no longer fits the files, so the agent does it again
        return None
    EARLIER.of(job.run).set_aside.difference_update(then.changes)
    _announce(job.run, [job.name], then.changes, landed, taken_back=False)
    return decision.take_over(job, record)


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
        index = work.node.partition(f"{parent.name}[")[2].partition("]")[0]
        item = f"{parent.name}[{index}]"
        return (work.run, item) in kept and bool(work.origin or earlier.receipt_of(work))

    return [work for work in parts if not is_kept(work)]


def _keys(receipt: Receipt | None) -> set[str]:
    return {receipt.key or key_of(receipt.parts), key_of(receipt.parts)} if receipt else set()


def _parts_of(job: Job) -> list[Work]:
    return [work for work in EARLIER.of(job.run).by_agents() if is_part_of(work.node, job.name)]


def _behind(job: Job) -> list[Work]:
    """The earlier work of the agents behind the job, and of their gates' helpers."""
    works = EARLIER.of(job.run).by_agents()
    names = set(names_behind(job)) if works else set()
    inner = [name for name in names if "/" in name]
    return [w for w in works if w.owner in names or any(is_part_of(w.node, name) for name in inner)]


def _in_use(run: RunContext) -> set[str]:
    """The changes on which a result of this run rests."""
    return {change for receipt in RECEIPTS.of(run).values() for change in receipt.changes}


async def _take_back(run: RunContext, works: Sequence[Work]) -> None:
    earlier, in_use = EARLIER.of(run), _in_use(run) if works else set()
    chosen = {work.change for work in works} - in_use
    free = [work for work in earlier.in_place.values() if work.change not in in_use]
    if not (wanted := [work for work in free if work.change in chosen]):
        return
    last_runs = {work.node: work.run for work in earlier.in_place.values()}

    def narrow(work: Work, change: ChangeSet) -> ChangeSet:
        # What its node has since done anew, and the files have long lost, is in nobody's way.
        if work.run != last_runs[work.node]:
            later = _edited_later(run, work)
            store = run.workspace.store
            change = change.only(
                path
                for path, edit in change.edits.items()
                if (path, edit.after) in later or is_there(store, run.root / path, edit)
            )
        return earlier.uncommitted(work, change)

    try:
        taken, landed = await take_back(run.workspace, wanted, free, "fresh", narrow)
    except FilesUnchanged as error:
        names = listed(list(dict.fromkeys(f'"{work.node}"' for work in wanted)))
        cause = f"{error} To build on that work instead, run without `fresh`"
        if isinstance(error, EditsInTheWay) and not error.gone:
            cause = (
                f"the same lines of {listed(error.edited, 20)} have been edited since. Commit "
                "those files, put the lines back, or run without `fresh`"
            )
        raise NodeFailure(f"`fresh` can't take back the earlier work of {names}: {cause}") from None
    for work in taken:
        del earlier.in_place[work.change]
        earlier.set_aside.add(work.change)
    nodes = dict.fromkeys(work.node for work in taken)
    _announce(run, nodes, [work.change for work in taken], landed, taken_back=True)


def _edited_later(run: RunContext, work: Work) -> set[tuple[str, object]]:
    """Each path with the state in which a later change found it."""
    works = list(EARLIER.of(run).in_place.values())
    later = (load_change(run.workspace.store, one.change) for one in works[works.index(work) + 1 :])
    return {(path, edit.before) for change in later for path, edit in change.edits.items()}


def _announce(
    run: RunContext,
    nodes: Iterable[str],
    changes: Sequence[str],
    landed: ChangeSet,
    *,
    taken_back: bool,
) -> None:
    if landed:
        keep_stored(run.folder, landed.id)
    files = tuple(map(printable, landed.files))
    landed_id = landed.id if landed else None
    run.emit(ev.FilesRestored(tuple(nodes), tuple(changes), taken_back, files, landed_id))
