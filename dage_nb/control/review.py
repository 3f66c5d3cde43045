"""An approval that is about work: it shows the diff, and can send the work back or undo it."""

import asyncio
import contextlib

from dage_nb.changes.change_set import ChangeSet, load_change
from dage_nb.changes.presence import is_reverted
from dage_nb.control.gates.commit import commit_reviewed
from dage_nb.control.gates.rework import redo, revise
from dage_nb.control.reviewed import nearest_agents, rests_on, reviewed_jobs
from dage_nb.engine import events as ev
from dage_nb.flow.child_names import is_part_of
from dage_nb.flow.phrases import one_line
from dage_nb.nodes.approval import answer_given_ahead, ask_person, question_of, result_of
from dage_nb.runtime.capture import Capture
from dage_nb.runtime.context import RunLocal
from dage_nb.runtime.job import Job
from dage_nb.runtime.references import Resolver
from dage_nb.runtime.result import Result
from dage_nb.store.history import History, Work
from dage_nb.undo.committed import uncommitted
from dage_nb.undo.landing import FilesUnchanged, take_back
from dage_nb.undo.layers import layers_of
from dage_nb.undo.patch import patch_of_changes
from dage_nb.undo.standing import standing_work
from dage_nb.workspace.repository import Repository
from dage_nb.workspace.states import printable

_SHOWN_BYTES = 2 << 20

_REDONE = RunLocal(lambda _: set[Job]())

Works = dict[Work, ChangeSet]  # in the order that they landed, each less what is committed


async def run_review(job: Job, resolver: Resolver, capture: Capture) -> Result:
    """Asks until the work is approved, or rejected with no `rework` left."""
    node, jobs, reworks, setback = job.node, reviewed_jobs(job), 0, ""
    while True:
        works = await _works_of(job, jobs) if node.review else {}
        review = await job.workspace.call(_review, job, jobs, works) if node.review else None
        question = "\n\n".join(filter(None, (question_of(resolver), setback)))
        answer = await ask_person(job, question, review=review)
        result = result_of(job, answer)
        if answer.decision == "revise":
            setback = await _revise(job, jobs, answer)
        elif not result.ok and reworks < node.rework and not answer_given_ahead(job):
            reworks += 1
            job.attempt_failed(result)
            setback = await _rework(job, jobs, answer.note)
        elif not result.ok:
            return result.fail(result.reason + await _take_back(job, works))
        elif failed := [one for one in jobs if _has_failed(one)]:
            return result.fail(f'it was approved, but "{failed[0].name}" has failed since')
        else:
            if node.review:
                await commit_reviewed(job, works)
            return result


def _has_failed(job: Job) -> bool:
    return job.outcome.status == "failed" and not job.node.optional and job in _REDONE.of(job.run)


async def _revise(approval: Job, jobs: list[Job], answer: ev.NodeAnswered) -> str:
    """Sends the note to an agent. Returns what went wrong, for the next question."""
    agents = {job.name: job for job in _agents_among(jobs)}
    author = agents.get(answer.agent or next(reversed(agents), ""))
    if not author or not answer.note.strip():
        return "Nothing was revised: that takes a note, and an agent that leads to this approval."
    result = await revise(author, approval, answer.note)
    setback = "" if result.ok else f'"{author.name}" failed to revise its work: {result.reason}. '
    return (setback + await _verify(approval, jobs, [author])).strip()  # it may have left edits


async def _rework(approval: Job, jobs: list[Job], note: str) -> str:
    """Runs the nearest agents again, or else the dependencies, and tells them of the refusal."""
    briefing = f'The last try was rejected at "{approval.name}". {note}'.strip()
    authors = nearest_agents(approval, jobs)
    for author in authors:
        if not (result := await _redo(author, approval, briefing)).ok:
            return f'"{author.name}" then failed: {result.reason}'
    return await _verify(approval, jobs, authors)


async def _verify(approval: Job, jobs: list[Job], authors: list[Job]) -> str:
    """Runs the gates behind the authors again, and the commands on the way to them."""
    for job in rests_on(authors, jobs):
        node = job.node
        if (node.role == "gate" or node.kind.runs_code) and not node.kind.asks_person:
            if job.outcome.status != "skipped" and not (await _redo(job, approval)).ok:
                if not node.optional:
                    return f'"{job.name}" fails now: {one_line(job.outcome.reason)}'
    return ""


async def _redo(job: Job, approval: Job, briefing: str = "") -> Result:
    _REDONE.of(job.run).add(job)
    if not (result := await redo(job, approval, briefing)).ok:
        job.end(result)
    return result


def _agents_among(jobs: list[Job]) -> list[Job]:
    """The agents that can take a follow-up: each of a map's items is one of its own."""
    found = []
    for job in jobs:
        if job.node.expands in ("map", "flow") or (job.node.branches and job.node.pick == "all"):
            found += _agents_among([child for child in job.children if not child.origin])
        elif job.node.kind.is_agent and job.node.role not in ("gate", "context"):
            found += [job] * (job.outcome.ok and not job.node.branches)
    return found


async def _works_of(approval: Job, jobs: list[Job]) -> Works:
    """What these nodes have in the files, from this run or an earlier one."""
    await asyncio.sleep(0)  # so that the journal holds all that has happened
    return await approval.workspace.call(_standing, approval, [job.name for job in jobs])


def _standing(approval: Job, names: list[str]) -> Works:
    run, store = approval.run, approval.workspace.store
    with contextlib.closing(History(run.root, run.options.flow)) as history:
        in_place = standing_work(history, run.root).in_place
    repository, works = Repository.find(run.root), Works()
    own = (*names, approval.name)
    for work in in_place:
        if work.flow == run.options.flow and any(
            work.owner == n or is_part_of(work.node, n) for n in own
        ):
            change = load_change(store, work.change)
            if work.run != run.id:  # the user may have reverted it since
                change = change.only(
                    path
                    for path, edit in change.edits.items()
                    if not is_reverted(store, run.root / path, edit, repository)
                )
            if change := uncommitted(store, repository, change, work.made):
                works[work] = change
    return works


def _review(approval: Job, jobs: list[Job], works: Works) -> ev.Review:
    patch = patch_of_changes(approval.workspace.store, works.values(), approval.run.secrets)
    diff = patch[:_SHOWN_BYTES].decode(errors="replace")
    if len(patch) > _SHOWN_BYTES:
        diff += f"\n# Cut here, at {_SHOWN_BYTES >> 20} MB. `diff` prints all of it.\n"
    files = {printable(name) for layer in layers_of(works.values()) for name in layer.files}
    gates = (
        ev.GateResult(job.name, job.outcome.status, job.outcome.reason)
        for job in jobs
        if job.node.role == "gate"
    )
    agents = (job.name for job in _agents_among(jobs))
    return ev.Review(diff, tuple(sorted(files)), tuple(gates), tuple(agents))


async def _take_back(approval: Job, works: Works) -> str:
    """Undoes rejected work, and returns the rest of the reason."""
    if not works:
        return ""
    rejected = list(works)
    try:
        _, landed = await take_back(
            approval.workspace, rejected, rejected, "undo", lambda work, _: works[work]
        )
    except FilesUnchanged as error:
        return f"; its work could not be taken back: {error}"
    nodes, changes = dict.fromkeys(work.node for work in works), (work.change for work in works)
    files = tuple(map(printable, landed.files))
    approval.run.emit(ev.FilesRestored(tuple(nodes), tuple(changes), True, files, rejected=True))
    return "; its work was taken back"
