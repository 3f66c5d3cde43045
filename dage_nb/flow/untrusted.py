"""What a sub-flow that was made at run time may not do."""

from collections.abc import Iterator

from dage_nb.flow import limits
from dage_nb.flow.document import Keys
from dage_nb.flow.keys import FLOW_KEYS, NODE_KEYS, Trait, field_of
from dage_nb.flow.model import Graph, Node
from dage_nb.flow.problems import Findings

_AGENTS_THAT_RUN_NO_COMMAND = ("claude", "codex", "openai", "anthropic")
_MAY_NOT = ", which a generated flow may not. `allow_code: true` permits it."
_BLANK = Node(name="", keys=Keys())


def check_generated(graph: Graph, *, allow_code: bool) -> None:
    """Raises FlowError if the flow oversteps. Paths are checked again when they are resolved."""
    findings = Findings()
    graphs = list(graph.with_subflows())
    nodes = [node for inner in graphs for node in inner.nodes.values()]
    if (size := sum(len(list(node.variants())) for node in nodes)) > limits.GENERATED_NODES:
        message = f"it has {size} nodes; a generated flow may have {limits.GENERATED_NODES}."
        findings.error(graph.document.nodes.place, message)
    caps = [inner.settings.concurrency for inner in graphs]
    caps += [node.concurrency for node in nodes if node.concurrency]
    if any(cap is None or cap > limits.GENERATED_CONCURRENCY for cap in caps):
        message = f"a generated flow's concurrency is at most {limits.GENERATED_CONCURRENCY}."
        findings.error(graph.document.settings.place, message)
    for settings in () if allow_code else (inner.document.settings for inner in graphs):
        for key in (key for key in FLOW_KEYS if settings.get(key) not in (None, "", [], ())):
            if Trait.SAFE not in FLOW_KEYS[key].traits:
                findings.error(settings.place_of(key), f"it sets `{key}`{_MAY_NOT}")
    for node in nodes:
        if isinstance(node.over, list) and len(node.over) > limits.GENERATED_MAP_ITEMS:
            message = f"maps over more than {limits.GENERATED_MAP_ITEMS} items."
            findings.error(node.keys.place, f'node "{node.name}" {message}')
        for variant in () if allow_code else (node, *node.variants()):
            for offence in _offences(variant):
                findings.error(node.keys.place, f'node "{node.name}" {offence}{_MAY_NOT}')
    findings.raise_errors()


def _offences(node: Node) -> Iterator[str]:
    if node.kind.runs_code:
        yield f"runs {node.type} code"
    if node.agent and node.agent.partition(":")[0] not in _AGENTS_THAT_RUN_NO_COMMAND:
        yield f'runs the agent "{node.agent}"'
    if any(reference.root == "py" for _, reference in node.references):
        yield "reads a notebook variable"
    for key, spec in NODE_KEYS.items():
        field = field_of(key)
        if Trait.SAFE not in spec.traits and getattr(node, field) != getattr(_BLANK, field):
            yield f"sets `{key}`"
    for scorer in node.score.scorers if node.score else ():
        if scorer.type in ("code-compiles", "regex"):  # a pattern can take for ever to match
            yield f"has a {scorer.type} scorer"
    if node.permissions == "bypass":
        yield "bypasses the agent's permissions"
    for path in (node.cwd, *node.context, *node.inputs, *node.outputs):
        if path and (path.source.startswith(("/", "~")) or ".." in path.source.split("/")):
            yield f'reaches "{path.source}", outside the workspace'
