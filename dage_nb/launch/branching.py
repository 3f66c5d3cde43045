"""`--branch`: the whole run works in a copy, and the branch gets its commits once all gates pass.

In the copy it is a run with `auto_commit`, so hooks, signing, reviews and secrets fare alike.
"""

from typing import TYPE_CHECKING

from msgspec import structs

from dage_nb.control.gates.passes import PASSES
from dage_nb.engine import events as ev
from dage_nb.flow.model import AutoCommit
from dage_nb.flow.phrases import listed
from dage_nb.flow.problems import FlowError
from dage_nb.launch.plan import Plan
from dage_nb.runtime.cases import CUT_SHORT
from dage_nb.runtime.context import RunContext
from dage_nb.runtime.job import JOBS, Job, Scope
from dage_nb.store.journal import is_running
from dage_nb.store.runs import make_state_folder, run_folders

if TYPE_CHECKING:
    from dage_nb.changes.branch_copy import BranchCopy


def in_branch_copy(plan: Plan) -> Plan:
    """The plan with that copy as its workspace, if it has a branch. Raises FlowError."""
    if (name := plan.options.branch) is None or plan.home:
        return plan
    from dage_nb.workspace.git import GitError

    try:
        copy = _copy_of(plan)
        if live := next(filter(is_running, run_folders(copy.root)), None):
            raise GitError(f"the run {live.name} is still at work on it. Wait for it, or cancel it")
        make_state_folder(plan.root)
        copy.ready(resuming=plan.options.resume)
    except (GitError, OSError) as error:
        raise FlowError(f"--branch {name}: {error}.") from None
    settings = structs.replace(plan.graph.settings, auto_commit=AutoCommit())
    graph = structs.replace(plan.graph, settings=settings)
    return plan._replace(graph=graph, root=copy.root, home=plan.root)


async def publish_branch(run: RunContext, plan: Plan, scope: Scope) -> str | None:
    """Call it at the end of a run that was not stopped. Returns why it failed, if so."""
    from dage_nb.workspace.git import GitError

    name, wanted = plan.options.branch, plan.whole.settings.auto_commit
    if cause := _unverified(run, plan, scope):
        run.warn(f"the branch {name} gets no commit, since {cause}. The work is in {run.root}.")
        return None
    try:
        copy = await run.workspace.call(_copy_of, plan)
        commit = await run.workspace.call(copy.publish, push=bool(wanted and wanted.push))
        left = await run.workspace.call(_uncommitted_files, run)
    except (GitError, OSError) as error:
        return f"the branch {name} was not updated or not pushed: {error}. Mend that, and --resume"
    if left:
        run.warn(f"no gate stands behind the work in {listed(left)}, so it stays in {run.root}.")
    if commit and name:
        run.emit(ev.BranchUpdated(name, commit))
    else:
        run.warn(f"no verified change was made, so nothing is committed to the branch {name}.")
    return None


async def hand_over_unmerged(run: RunContext, plan: Plan) -> None:
    """Puts the branches that the run's messages name into the user's own repository."""
    from dage_nb.workspace.git import GitError

    changes = (node.change for node in run.state.nodes.values() if node.change)
    if branches := [change.branch for change in changes if change.branch]:
        try:
            await run.workspace.call(lambda: _copy_of(plan).hand_over(branches))
        except (GitError, OSError) as error:
            run.warn(f"the branches {listed(branches)} are only in {run.root}: {error}")


def _copy_of(plan: Plan) -> "BranchCopy":
    from dage_nb.changes.branch_copy import BranchCopy

    return BranchCopy(plan.home or plan.root, plan.options.branch or "")


def _unverified(run: RunContext, plan: Plan, scope: Scope) -> str | None:
    if CUT_SHORT.of(run):
        return "--limit left items out"
    for name, node in plan.whole.nodes.items():
        if node.is_barrier and not (name in scope.jobs and _has_passed(scope.jobs[name])):
            return f'"{name}" has not passed'
    lapsed = (passed for passed in PASSES.of(run).values() if not passed.stands)
    counting = (passed for passed in lapsed if not passed.gate.is_optional)
    return next((f'{one.lapse} after "{one.gate.name}" had passed' for one in counting), None)


def _has_passed(job: Job) -> bool:
    """Of a queue, only what has passed its own gates has landed."""
    result = job.outcome
    if result.status == "skipped":
        cause = JOBS.of(job.run).get(result.blocked_by or job.name)
        return cause is not None and cause.outcome.status == "skipped"  # by a guard
    is_excused = job.is_optional or (job.node.is_queued and job.node.role != "gate")
    return result.ok or (result.status == "failed" and is_excused)


def _uncommitted_files(run: RunContext) -> list[str]:
    from dage_nb.control.standing_work import unsettled_work
    from dage_nb.workspace.states import printable

    changes = unsettled_work(run, lambda work: work.by_agent).values()
    paths = sorted({path for change in changes for path in change.files})
    return [printable(path) for path in paths if path not in run.workspace.ledger.ignored_files()]
