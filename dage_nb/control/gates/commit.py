"""`auto_commit`: a gate that passes commits the work that led up to it."""

import itertools

from dage_nb.control.placement.uncommitted import UNCOMMITTED, await_commit, commits
from dage_nb.engine import events as ev
from dage_nb.flow.child_names import numbered
from dage_nb.flow.graph import reachable
from dage_nb.reuse.state import HISTORY, RECEIPTS
from dage_nb.runtime.job import Job


async def commit_verified(gate: Job) -> None:
    """Commits what the gate verified. Trouble is a warning, as the work is safe in the tree."""
    run, setting = gate.run, gate.run.settings.auto_commit
    if not setting or gate.sandbox:
        return
    from dage_nb.workspace.git import GitError

    patches = _verified_patches(gate)
    home = gate.scope.graph.nodes[gate.home]
    upstream = ", ".join(home.deps or home.needs) or "workspace"
    subject = f"feat({gate.name}): {upstream} verified"
    if not await run.workspace.in_repository():
        return run.warn(f"auto_commit does nothing: {run.root} is not a git repository.")
    try:
        commit = await run.workspace.commit([patch for _, patch in patches], subject)
        if commit.left_out:
            message = f'the commit of "{gate.name}" leaves out {", ".join(commit.left_out)}'
            run.warn(f"{message}: changes that it didn't verify are mixed in there.", gate.name)
        else:
            UNCOMMITTED.set(run, [one for one in UNCOMMITTED.of(run) if one not in patches])
        if commit.id:
            run.emit(ev.Committed(gate.name, commit.id, subject))
            if setting.push:
                await run.workspace.push()
    except GitError as error:
        run.warn(f'auto_commit after "{gate.name}": {error}', gate.name)


def recall_repairs(gate: Job) -> None:
    """Queues for the commit the repairs that landed in a run where the gate didn't pass."""
    if not gate.run.settings.auto_commit:
        return
    last = HISTORY.of(gate.run).latest((gate.outer_gate() or gate).name)
    for number in itertools.count(1) if last and last.node.status != "success" else ():
        repair = HISTORY.of(gate.run).latest(numbered(f"_autofix_{gate.name}", number))
        change = repair.node.change if repair else None
        if not repair or not change or not change.patch or change.aside:
            return
        await_commit(gate, (repair.folder / change.patch).read_bytes())


def recall_changes(job: Job) -> None:
    """Queues for the commit the changes of a result that was reused."""
    for stored in RECEIPTS.of(job.run)[job].patches if commits(job) else ():
        await_commit(job, (job.run.folder / stored).read_bytes())


def forget_committed(gate: Job) -> None:
    """Drops from the queue what a reused gate verified, since its own run made the commit."""
    for entry in _verified_patches(gate) if UNCOMMITTED.of(gate.run) else ():
        UNCOMMITTED.of(gate.run).remove(entry)


def _verified_patches(gate: Job) -> list[tuple[Job, bytes]]:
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
