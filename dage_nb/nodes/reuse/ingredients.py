"""All that a node's result depends on, as digests whose labels can explain a difference."""

from collections.abc import Collection, Iterator, Set

from dage_nb.flow.keys import NODE_KEYS
from dage_nb.flow.model import Node
from dage_nb.flow.programs import global_names
from dage_nb.nodes.agent.persona import persona_text
from dage_nb.nodes.agent.prompts import context_files, skill_text
from dage_nb.nodes.files.globs import matching_files
from dage_nb.nodes.job import Job
from dage_nb.nodes.resolve import Resolver
from dage_nb.nodes.result import NO_VALUE
from dage_nb.nodes.reuse.fingerprints import Opaque, digest, file_digest, fingerprint

# These decide whether, when and where a node runs, and not what it gives.
_OF_NO_EFFECT = frozenset(
    ("deps", "from", "soft_deps", "join", "when", "condition", "optional", "final", "type")
) | {"timeout", "retry", "cache", "idempotent", "concurrency", "executor", "over", "agent"}
_PHRASES = {
    "key": "its `{}` changed",
    "agent": "its agent changed",
    "ref": "{} changed",
    "dep": '"{}" gave another result',
    "run": '"{}" ran again',
    "var": "the variable {} changed",
    "files": "a file of its `{}` changed",
}


def ingredients(job: Job) -> dict[str, str]:
    """Raises Opaque, which names the variable, or NodeFailure."""
    node, parent = job.node, job.parent
    if parent and parent.node.over is not None:  # the items of a map share most of them
        if parent.shared_ingredients is None:
            parent.shared_ingredients = dict(_shared(job))
        parts = dict(parent.shared_ingredients)
    else:
        parts = dict(_shared(job))
    if node.references or node.context or node.inputs:
        parts.update(_resolved(job))
    if job.item is not NO_VALUE and node.type == "python":
        parts[f"var:{job.item_name}"] = _of_variable(job.item_name, job.item)
    return parts


def difference(then: dict[str, str], now: dict[str, str], job: Job, resuming: bool) -> str | None:
    """The first thing that differs, in words."""
    either = job.scope.jobs[job.home].node.any_of
    had_a_common_one = any(f"dep:{name}" in then and f"dep:{name}" in now for name in either)
    for label in {**now, **then}:
        kind, _, name = label.partition(":")
        if resuming:  # these two vary with timing, and are made of results that were kept
            ignored = name in ("${run.summary}", "${run.discoveries}")
        else:
            ignored = kind == "run"
        one_sided = label not in then or label not in now
        if one_sided and kind in ("dep", "run") and not ignored:
            if name in either and had_a_common_one:  # which of them ended in time is chance
                continue
            return "its dependencies changed"
        if then.get(label) != now.get(label) and not ignored:
            return _PHRASES.get(kind, "{} changed").format(name)
    return None


def upstream_of(job: Job) -> list[Job]:
    """Those of its dependencies that have ended. A child that has none takes its parent's."""
    level = job
    while not level.node.upstream and level.parent:
        level = level.parent
    jobs = level.scope.jobs
    return [jobs[name] for name in level.node.upstream if jobs[name].result]


def seen_of(job: Job) -> str:
    return job.receipt.digest if job.receipt and job.outcome.ok else _of_no_success(job)


def input_digests(job: Job, only: Collection[str] | None = None) -> dict[str, str]:
    names = matching_files(job.root, Resolver(job).render_all(job.node.inputs))
    return {name: file_digest(job.root / name) for name in names if only is None or name in only}


def of_inputs(digests: dict[str, str]) -> str:
    return digest(repr(sorted(digests.items())))


def _of_no_success(job: Job) -> str:
    return digest(f"{job.outcome.status}\0{job.outcome.output}")


def _shared(job: Job) -> Iterator[tuple[str, str]]:
    node = job.node
    for key, value in node.keys.items():
        if key not in _OF_NO_EFFECT and key in NODE_KEYS and value is not None:
            yield f"key:{key}", _of_variable(key, value)
    for variant in node.variants():
        if variant.type == "agent":
            spec = job.run.options.agent or variant.agent or job.agent_spec()
            yield f"agent:{variant.name if variant is not node else ''}", digest(spec)
        if variant.skills and variant.type == "agent":
            yield "files:skills", digest(skill_text(variant.skills, job.run.root))
        if variant.persona:
            yield "files:persona", digest(persona_text(job, variant.persona))
        if variant.subflow:
            documents = [graph.document.to_mapping() for graph in variant.subflow.with_subflows()]
            yield "files:use", _of_variable("use", documents)
        if variant.program:
            yield from _variables_read(job, variant)
    yield from _dependencies(job)


def _dependencies(job: Job) -> Iterator[tuple[str, str]]:
    home = job.scope.jobs[job.home].node
    if not home.upstream and not job.parent:
        return
    # An item is compared by itself, so that a longer list doesn't spoil the items it had.
    lists = {ref.name for key, ref in home.references if key == "over" and not job.in_graph}
    for other in upstream_of(job):
        receipt = other.receipt if other.outcome.ok else None
        if receipt and other.home in lists and not _reads(job.node, other.home):
            seen = receipt.lineage
        elif receipt and receipt.opaque and job.node.type == "python":
            seen = job.run.id
        else:
            seen = seen_of(other)
        yield f"dep:{other.home}", seen
        was_skipped = other.outcome.status == "skipped"
        yield f"run:{other.home}", receipt.origin if receipt else "" if was_skipped else job.run.id


def _reads(node: Node, name: str) -> bool:
    return bool(node.program and {name, "inputs"} & _names_in(node))


def _names_in(node: Node) -> Set[str]:
    assert node.program
    program = node.program
    return (
        global_names(program.code)
        if program.code
        else {*program.parameters, *program.optional_parameters}
    )


def _variables_read(job: Job, node: Node) -> Iterator[tuple[str, str]]:
    assert node.program
    names, namespace = _names_in(node), job.run.options.namespace
    if not names:
        return
    home = job.scope.jobs[job.home].node
    if "vars" in names:
        yield "var:vars", _of_variable("vars", dict(job.scope.vars))
    for name in home.soft_deps:
        if (other := job.scope.jobs.get(name)) and other.result and _reads(node, name):
            yield f"ref:{name}", seen_of(other)
    if namespace and node.program.code:
        given = {"vars", "inputs", *home.upstream, *([job.item_name] * (job.item is not NO_VALUE))}
        for name in sorted(names - given):
            if name in namespace:
                yield f"var:{name}", _of_variable(name, namespace[name])


def _of_variable(name: str, value: object) -> str:
    try:
        return fingerprint(value)
    except Opaque as error:
        raise Opaque(
            f"it reads {name}, which can't be compared: it is or holds a value {error}"
        ) from None


def _resolved(job: Job) -> Iterator[tuple[str, str]]:
    node, resolver = job.node, Resolver(job)
    for key, reference in node.references:
        is_own = reference.root == "loop" or (reference.root, reference.name) == ("nodes", job.home)
        if key in ("when", "condition", "over") or is_own:
            continue
        if reference.root == "item" and job.item is NO_VALUE:  # a map, before it has items
            continue
        other = job.scope.jobs.get(reference.name) if reference.field == "output_file" else None
        if other and other.result:  # the path is new in each run
            yield f"ref:{reference.text}", seen_of(other)
        else:
            text = resolver.text(reference, lenient=key in ("until", "eval"))
            yield f"ref:{reference.text}", digest(text)
    if node.over is None:
        if node.context:
            yield "files:context", digest("\0".join(context_files(job, resolver)))
        if node.inputs:
            job.input_digests = input_digests(job)
            yield "files:inputs", of_inputs(job.input_digests)
