"""A gate: its check, the repair when that fails, and what follows when it passes."""

from collections.abc import Awaitable, Callable

from dage_nb.control.gates.commit import commit_verified
from dage_nb.control.gates.recheck import is_rechecking, recheck, second_check
from dage_nb.control.gates.repair_prompt import repair_prompt, upstream_prompts
from dage_nb.control.placement.placement import CONFINED
from dage_nb.flow.references import literal
from dage_nb.reuse.decision import passed_last_time
from dage_nb.runtime.cases import CUT_SHORT
from dage_nb.runtime.context import RunLocal
from dage_nb.runtime.globs import matching_files
from dage_nb.runtime.job import Job
from dage_nb.runtime.references import Resolver
from dage_nb.runtime.result import Result

_REPAIR_SECONDS = 1800.0
_LOOKED_UP = RunLocal(lambda _: set[str]())


async def run_gate(job: Job, check: Callable[[Job], Awaitable[Result]]) -> Result:
    _warn_of_idle_globs(job)
    result = await check(job)
    for _ in range(_efforts(job)):
        if result.ok or not result.repairable or is_rechecking(job) or not _has_agent(job):
            break
        job.attempt_failed(result)
        if setback := await _repair(job, result):
            return result.fail(f"{result.reason}; {setback}")
        await job.run.runner.reclaim(job.name)
        result = await check(job)
    return await _conclude(job, result)


async def run_gate_in_parts(job: Job, parts: Callable[[Job], Awaitable[Result]]) -> Result:
    """Runs a gate that is a map or has branches. Each part is a gate, and repairs itself."""
    result = await parts(job)
    mended = any(helper.origin for part in job.children for helper in part.children)
    if result.ok and mended and job.node.pick == "all" and len(job.children) > 1:
        again = second_check(job, job)
        await job.run_children([again])
        if not again.outcome.ok:
            return result.fail(f"the repair of one part broke another: {again.outcome.reason}")
    return await _conclude(job, result)


async def _conclude(job: Job, result: Result) -> Result:
    """Annotates and commits after a pass. Only the whole of a gate verifies, and only once."""
    if result.ok and not job.outer_gate() and not (result.reused and passed_last_time(job)):
        if not CUT_SHORT.of(job.run):
            await _annotate(job)
            await commit_verified(job)
        elif job.run.settings.auto_commit:
            job.run.warn(f'"{job.name}" commits nothing, since this run is partial.', job.name)
    return result


def _warn_of_idle_globs(job: Job) -> None:
    """A misspelt glob protects nothing. Each is looked up once, and not for each item."""
    for pattern in Resolver(job).render_all(job.node.protect):
        if pattern not in (seen := _LOOKED_UP.of(job.run)):
            seen.add(pattern)
            if not matching_files(job.root, [pattern]):
                message = f'"{job.home}": no file matches its `protect` glob "{pattern}".'
                job.run.warn(f"{message} Globs count from the workspace.", job.name)


def _efforts(job: Job) -> int:
    node, settings = job.node, job.scope.graph.settings
    stated = settings.max_gate_efforts
    wanted = node.autofix
    if wanted is None:
        flows = [level.scope.graph.settings.autofix for level in job.lineage()]
        if not all(flows) or (node.kind.calls_model and stated is None):
            return 0
        wanted = next((count for count in flows if count is not True), True)
    if wanted is True:
        return 1 if stated is None else stated
    return int(wanted)


def _has_agent(job: Job) -> bool:
    from dage_nb.nodes.agent.run import agent_problem

    if problem := agent_problem(job):
        job.run.warn(f'"{job.name}" gets no repair: {problem}', job.name)
    return not problem


async def _repair(job: Job, failure: Result) -> str | None:
    """Has an agent repair the failure. Returns why the gate shouldn't be tried again, if so."""
    protected = Resolver(job).render_all(job.node.protect)
    repair = job.helper(
        "_autofix_",
        "repair",
        repair_prompt(job, failure, protected),
        protect=tuple(map(literal, protected)),
        timeout=_REPAIR_SECONDS,
    )
    await job.run_children([repair])
    broken = await recheck(job) if repair.outcome.ok or repair.changed_files else None
    return broken if repair.outcome.ok else f"its repair failed: {repair.outcome.reason}"


async def _annotate(job: Job) -> None:
    documents = job.scope.graph.settings.design_docs
    if not documents or not _has_agent(job):
        return
    prompt = (
        f"Compare these design documents with what has now been built: {', '.join(documents)}. "
        "Where the code differs from a document, add a short note there that says how. Change no "
        f"other file.\n\nWhat the work was for:\n{upstream_prompts(job)}"
    )
    annotator = job.helper("_annotate_", "annotate", prompt, timeout=_REPAIR_SECONDS)
    CONFINED.of(job.run)[annotator] = documents
    await job.run_children([annotator])
    if not annotator.outcome.ok:
        job.run.warn(f"design_docs were not annotated: {annotator.outcome.reason}", job.name)
