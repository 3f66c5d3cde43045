"""What the agent that repairs a gate is told."""

from dage_nb.flow import graph
from dage_nb.flow.references import Reference
from dage_nb.runtime.capture import LAST_WORDS
from dage_nb.runtime.job import Job
from dage_nb.runtime.references import Resolver
from dage_nb.runtime.result import NO_VALUE, NodeFailure, Result

_UPSTREAM_CHARACTERS = 4000
_VALUE_CHARACTERS = 500  # so that a long value leaves room for the words around it


def repair_prompt(job: Job, failure: Result, protected: list[str]) -> str:
    node, resolver = job.node, Resolver(job)
    last_words = failure.output[-LAST_WORDS:] if node.kind.calls_model else failure.last_words
    parts = [
        f'The check "{job.name}" failed. Find the cause and fix it, with as small a change as '
        "will do. Don't weaken the check or its tests. It runs again when you are done.",
        f"The {node.kind.body_noun}:\n{resolver.render(node.body)[:20_000]}",
        f"How it failed: {failure.reason}",
        f"The last that it wrote:\n{last_words}",
    ]
    if node.cwd:
        parts.append(f"It runs in the folder {resolver.render(node.cwd)}.")
    if goals := upstream_prompts(job):
        parts.append(f"What the work that it checks was for:\n{goals}")
    if any(str(job.root) in part for part in parts):
        parts.append(
            f"Your working folder may be a copy of {job.root}. Change files only there, and not "
            "by the absolute paths above."
        )
    if protected:
        parts.append(
            f"If you change any of these, your repair is discarded: {', '.join(protected)}"
        )
    return "\n\n".join(parts)


def upstream_prompts(job: Job) -> str:
    """The prompts of the nearest agents before the gate, also behind a build step."""
    nodes, jobs = job.scope.graph.nodes, job.scope.jobs

    def beyond(name: str) -> tuple[str, ...]:
        return () if nodes[name].kind.calls_model else nodes[name].upstream

    near = graph.reachable(nodes[job.home].upstream, beyond)
    agents = [jobs[name] for name in nodes if name in near and nodes[name].kind.calls_model]
    prompts = [_resolved(_author(agent, job)) for agent in agents if _has_run(agent)]
    share = _UPSTREAM_CHARACTERS // max(len(prompts), 1)
    return "\n".join(prompt[:share] for prompt in prompts)[:_UPSTREAM_CHARACTERS]


def _has_run(agent: Job) -> bool:
    return not agent.result or agent.result.status != "skipped"


def _author(agent: Job, gate: Job) -> Job:
    """Of a map, the item with the gate's own item if there is one, or else the first."""
    items = [child for child in agent.children if not child.origin]
    plain = (one for one in items if type(one.item) is type(gate.item) in (str, int))
    return next((one for one in plain if one.item == gate.item), items[0] if items else agent)


def _resolved(agent: Job) -> str:
    resolver = Resolver(agent)

    def text_of(reference: Reference) -> str:
        try:
            if reference.root == "item" and agent.item is NO_VALUE:  # a map with no items
                return reference.text
            text = resolver.text(reference)
        except NodeFailure:
            return reference.text
        return text if len(text) <= _VALUE_CHARACTERS else f"{text[:_VALUE_CHARACTERS]}..."

    return agent.node.body.render(text_of)
