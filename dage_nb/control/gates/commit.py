"""`auto_commit`: a gate that passes commits the work that led up to it."""

from typing import TYPE_CHECKING

from dage_nb.control.reviewed import awaits_review, reviewed_jobs
from dage_nb.engine import events as ev
from dage_nb.flow.child_names import path_of
from dage_nb.flow.graph import reachable
from dage_nb.flow.phrases import listed
from dage_nb.runtime.context import RunContext, RunLocal
from dage_nb.runtime.job import JOBS, Job

if TYPE_CHECKING:
    from dage_nb.changes.ledger import Work, Works

_WAITING = RunLocal(lambda _: list[Job]())  # the gates that have passed, and wait for a review


async def commit_verified(gate: Job) -> None:
    """Commits what the gate verified. Trouble is a warning, as the work is safe in the tree."""
    run, setting = gate.run, gate.run.settings.auto_commit
    if not setting or gate.sandbox:
        return
    from dage_nb.control.gates.commit_secrets import secret_in
    from dage_nb.workspace.git import GitError

    home = gate.scope.graph.nodes[gate.home]
    upstream = ", ".join(home.deps or home.needs) or "workspace"
    subject = f"feat({gate.name}): {upstream} verified"
    if not await run.workspace.in_repository():
        return run.warn(f"auto_commit does nothing: {run.root} is not a git repository.")
    try:
        works = await _ready_to_commit(gate)
        changes, store = [*works.values()], run.workspace.store
        if secret := await run.workspace.call(secret_in, changes, run.root, store, run.secrets):
            message = f'"{gate.name}" made no commit, since that would hold the secret {secret}.'
            return run.warn(f"{message} The work is in your files: take that out.", gate.name)
        commit = await run.workspace.commit(works, subject, run.id)
        if commit.left_out:
            message = f'the commit of "{gate.name}" leaves out {", ".join(commit.left_out)}'
            run.warn(f"{message}: changes that it didn't verify are mixed in there.", gate.name)
        if commit.id:
            run.emit(ev.Committed(gate.name, commit.id, subject))
            await _warn_of_orphaned_work(gate)
            if setting.push:
                await run.workspace.push()
    except (GitError, OSError) as error:
        run.warn(f'auto_commit after "{gate.name}": {error}', gate.name)


def wait_for_review(gate: Job) -> None:
    """Has the next approval make the commit of a gate whose pass was reused."""
    if gate.run.settings.auto_commit and awaits_review(gate):
        _WAITING.of(gate.run).append(gate)


async def commit_reviewed(approval: Job) -> None:
    """Makes the commits that waited for the approval."""
    waiting, reviewed = _WAITING.of(approval.run), reviewed_jobs(approval)
    gates = [gate for gate in waiting if gate.result and gate.result.ok]
    _WAITING.set(approval.run, [gate for gate in waiting if not gate.result])
    # Its own gates come first, since they verified the most.
    for gate in sorted(gates, key=lambda gate: gate not in reviewed):
        await commit_verified(gate)


async def _ready_to_commit(gate: Job) -> "Works":
    """The work that the gate verified, less what awaits a review. The gate then waits too."""
    from dage_nb.control.standing_work import unsettled_work

    run, leading = gate.run, reachable([gate], _leading_to)
    verified, held = set[str](), set[str]()
    for work in run.workspace.ledger.standing():
        author = _job_of(run, work) if work.flow == run.options.flow and not work.is_gate else None
        if author and not leading.isdisjoint(_finished_with(author, gate)):
            is_held = not work.is_approved and awaits_review(author)
            (held if is_held else verified).add(work.change)
    if held and (whole := _first_try(gate)) not in _WAITING.of(run):
        _WAITING.of(run).append(whole)
    return await run.workspace.call(unsettled_work, run, lambda work: work.change in verified)


async def _warn_of_orphaned_work(gate: Job) -> None:
    """Says so if the gate may have passed thanks to a node that is gone from the flow."""
    from dage_nb.control.standing_work import unsettled_work
    from dage_nb.workspace.states import printable

    run, nodes = gate.run, [*gate.lineage()][-1].scope.graph.nodes
    works = await run.workspace.call(
        unsettled_work, run, lambda work: work.by_agent and work.owner not in nodes
    )
    for work, change in works.items():
        run.warn(
            f'the commit of "{gate.name}" lacks what "{work.owner}" left in '
            f"{listed([*map(printable, change.files)], 3)}, since that node is gone from the flow. "
            f"Commit it yourself, or take it back with `undo --run {work.run} {work.owner}`.",
            gate.name,
        )


def _job_of(run: RunContext, work: "Work") -> Job | None:
    """The job whose work it is. For a helper of an earlier run, the job that it helped."""
    jobs, path = JOBS.of(run), path_of(work.node)
    names = [work.node] if work.run == run.id or not work.origin else []
    names += [*map(str, path.enclosing()), work.owner]
    job = next((jobs[name] for name in names if name in jobs), None)
    return job and _first_try(job)


def _first_try(job: Job) -> Job:
    """The node whose work it is, if the job did that over for it, as in a revision."""
    redone = (level for level in job.lineage() if level.origin == "rework")
    return next((level.scope.jobs[level.home] for level in redone), job)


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
