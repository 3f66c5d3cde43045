"""`auto_commit`: a gate that passes commits the work that led up to it."""

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from dage_nb.control.earlier_work import warn_of_orphaned_work
from dage_nb.control.placement.answers import proofs_of
from dage_nb.control.placement.uncommitted import UNCOMMITTED, await_commit, commits
from dage_nb.control.reviewed import APPROVED, awaits_review, reviewed_jobs
from dage_nb.engine import events as ev
from dage_nb.flow.child_names import numbered
from dage_nb.flow.graph import reachable
from dage_nb.reuse.state import HISTORY, RECEIPTS
from dage_nb.runtime.context import RunLocal
from dage_nb.runtime.job import JOBS, Job
from dage_nb.store.history import Work as StoredWork
from dage_nb.store.runs import keep_stored

if TYPE_CHECKING:
    from dage_nb.changes.change_set import ChangeSet
    from dage_nb.changes.commits import Work


_WAITING = RunLocal(lambda _: list[Job]())  # the gates that have passed, and wait for a review


async def commit_verified(gate: Job) -> None:
    """Commits what the gate verified. Trouble is a warning, as the work is safe in the tree."""
    run, setting = gate.run, gate.run.settings.auto_commit
    if not setting or gate.sandbox:
        return
    from dage_nb.workspace.git import GitError

    verified = _not_under_review(gate)
    home = gate.scope.graph.nodes[gate.home]
    upstream = ", ".join(home.deps or home.needs) or "workspace"
    subject = f"feat({gate.name}): {upstream} verified"
    if not await run.workspace.in_repository():
        return run.warn(f"auto_commit does nothing: {run.root} is not a git repository.")
    try:
        if secret := await _secret_in([work for _, work in verified], gate):
            message = f'"{gate.name}" made no commit, since that would hold the secret {secret}.'
            return run.warn(f"{message} The work is in your files: take that out.", gate.name)
        commit = await run.workspace.commit([work for _, work in verified], subject)
        if commit.left_out:
            message = f'the commit of "{gate.name}" leaves out {", ".join(commit.left_out)}'
            run.warn(f"{message}: changes that it didn't verify are mixed in there.", gate.name)
        else:
            UNCOMMITTED.set(run, [one for one in UNCOMMITTED.of(run) if one not in verified])
        if commit.id:
            run.emit(ev.Committed(gate.name, commit.id, subject))
            warn_of_orphaned_work(gate)
            if setting.push:
                await run.workspace.push()
    except (GitError, OSError) as error:
        run.warn(f'auto_commit after "{gate.name}": {error}', gate.name)


async def _secret_in(works: Sequence["Work"], gate: Job) -> str | None:
    from dage_nb.control.gates.commit_secrets import secret_in

    run, changes = gate.run, [work for work in works if not isinstance(work, bytes)]
    return await run.workspace.call(
        lambda: secret_in(changes, run.root, run.workspace.store, run.secrets)
    )


def recall_repairs(gate: Job) -> None:
    """Queues for the commit the repairs that landed in a run where the gate didn't pass."""
    if not gate.run.settings.auto_commit:
        return
    last = HISTORY.of(gate.run).latest((gate.outer_gate() or gate).name)
    for number in itertools.count(1) if last and last.node.status != "success" else ():
        name = numbered(f"_autofix_{gate.name}", number)
        repair = HISTORY.of(gate.run).latest(name)
        change = repair.node.change if repair else None
        if not repair or (change and change.aside):
            return
        if change:
            patches = [repair.folder / change.patch] if change.patch else []
            _recall(gate, [change.change] if change.change else [], patches)
        else:  # the run may have been killed as the repair landed
            _recall_landings(gate, proofs_of(repair.folder, name))


def recall_changes(job: Job) -> None:
    """Queues for the commit the changes of a result that was reused."""
    receipt = RECEIPTS.of(job.run)[job]
    if commits(job):
        _recall(job, receipt.changes, [job.run.folder / stored for stored in receipt.patches])


def _recall(job: Job, changes: Sequence[str], patches: Sequence[Path]) -> None:
    """Queues stored changes, or their patches where that is all there is."""
    from dage_nb.changes.change_set import load_change
    from dage_nb.workspace.store import NotStored

    works: list[Work] = []
    with contextlib.suppress(NotStored):
        works += [load_change(job.workspace.store, change) for change in changes]
        keep_stored(job.run.folder, *changes)
    for work in works or [path.read_bytes() for path in patches]:
        await_commit(job, work)


def _recall_landings(job: Job, proofs: Sequence[Path]) -> None:
    from dage_nb.changes.landing import landed_change
    from dage_nb.workspace.store import NotStored

    with contextlib.suppress(NotStored):
        for proof in proofs:
            await_commit(job, landed_change(job.workspace.store, proof) or b"")


def forget_committed(gate: Job) -> None:
    """Drops from the queue what a reused gate verified, since its own run made the commit."""
    for entry in _not_under_review(gate) if UNCOMMITTED.of(gate.run) else ():
        UNCOMMITTED.of(gate.run).remove(entry)


async def commit_reviewed(approval: Job, works: Mapping[StoredWork, "ChangeSet"]) -> None:
    """Makes the commits that waited for the approval. `works` are what it was shown."""
    run, jobs = approval.run, JOBS.of(approval.run)
    if run.settings.auto_commit:
        # It may have been shown more than this run queued, such as an earlier run's repair.
        authors = {work: jobs.get(work.node) or jobs[work.owner] for work in works}
        shown = {*authors.values(), *(jobs[work.owner] for work in works)}
        others = [
            one for one in UNCOMMITTED.of(run) if one[0] not in shown or type(one[1]) is bytes
        ]
        UNCOMMITTED.set(run, others + [(_author(authors[w]), works[w]) for w in works])
    for gate in _released_by(approval):
        await commit_verified(gate)


def forget_reviewed(approval: Job) -> None:
    """Drops from the queue what a reused approval let through, in the run that it is from."""
    for gate in _released_by(approval):
        forget_committed(gate)


def _released_by(approval: Job) -> list[Job]:
    APPROVED.of(approval.run).add(approval.scope.prefix + approval.home)
    gates = [gate for gate in _WAITING.of(approval.run) if gate.result and gate.result.ok]
    _WAITING.set(approval.run, [gate for gate in _WAITING.of(approval.run) if not gate.result])
    reviewed = reviewed_jobs(approval)  # its own gates first, since they verified the most
    return sorted(gates, key=lambda gate: gate not in reviewed)


def _author(job: Job) -> Job:
    """The node whose work it is, if the job did that over for it, as in a revision."""
    redone = (level for level in job.lineage() if level.origin == "rework")
    return next((level.scope.jobs[level.home] for level in redone), job)


def _not_under_review(gate: Job) -> list[tuple[Job, "Work"]]:
    """The work that the gate verified, less what has to wait. The gate then waits too."""
    verified = _verified_work(gate)
    held = {author for author in {author for author, _ in verified} if awaits_review(author)}
    if held and (whole := _author(gate)) not in _WAITING.of(gate.run):
        _WAITING.of(gate.run).append(whole)
    return [entry for entry in verified if entry[0] not in held]


def _verified_work(gate: Job) -> list[tuple[Job, "Work"]]:
    verified = reachable([gate], _leading_to)
    return [
        entry
        for entry in UNCOMMITTED.of(gate.run)
        if not verified.isdisjoint(_finished_with(entry[0], gate))
    ]


def _leading_to(job: Job) -> list[Job]:
    if not job.in_graph:
        return [job.parent] if job.parent else []
    edges = (job.scope.jobs[name] for name in job.node.needs + job.node.any_of)
    # What lies behind an optional gate that failed has not been verified.
    upstream = [one for one in edges if one.result and one.result.status != "failed"]
    return [*upstream, job.parent] if job.parent else upstream


def _finished_with(author: Job, gate: Job) -> list[Job]:
    """The author and those of its parents that stand for it: not one that is still at work."""
    levels = []
    for level in author.lineage():
        if level is not gate and not (level.result and level.result.ok):
            break
        levels.append(level)
    return levels
