"""The function that makes one attempt at a node, for each type in `flow/kinds.py`."""

from collections.abc import Awaitable, Callable

from dage_nb.control.subflow import run_subflow
from dage_nb.nodes.approval import run_approval
from dage_nb.nodes.python.run import run_python
from dage_nb.nodes.shell import run_shell
from dage_nb.runtime.capture import Capture
from dage_nb.runtime.job import Job
from dage_nb.runtime.references import Resolver
from dage_nb.runtime.result import Result


async def _run_agent(job: Job, resolver: Resolver, capture: Capture) -> Result:
    from dage_nb.nodes.agent.run import run_agent  # a flow without agents starts sooner

    return await run_agent(job, resolver, capture)


async def _run_llm(job: Job, resolver: Resolver, capture: Capture) -> Result:
    from dage_nb.nodes.llm.run import run_llm

    return await run_llm(job, resolver, capture)


async def _run_approval(job: Job, resolver: Resolver, capture: Capture) -> Result:
    if not (job.node.review or job.node.rework):
        return await run_approval(job, resolver, capture)
    from dage_nb.control.review import run_review

    return await run_review(job, resolver, capture)


RUNNERS: dict[str, Callable[[Job, Resolver, Capture], Awaitable[Result]]] = {
    "agent": _run_agent,
    "approval": _run_approval,
    "flow": run_subflow,
    "llm": _run_llm,
    "python": run_python,
    "shell": run_shell,
}
