"""What a sub-flow that was made at run time may not do, nor a node that a replan adds."""

from collections.abc import Iterable, Iterator, Mapping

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
    for inner in () if allow_code else graphs:
        for key in _unsafe_settings(inner):
            findings.error(inner.document.settings.place_of(key), f"it sets `{key}`{_MAY_NOT}")
    for node in nodes:
        if isinstance(node.over, list) and len(node.over) > limits.GENERATED_MAP_ITEMS:
            message = f"maps over more than {limits.GENERATED_MAP_ITEMS} items."
            findings.error(node.keys.place, f'node "{node.name}" {message}')
        for variant in () if allow_code else (node, *node.variants()):
            runs = ["runs shell code"] if variant.kind.is_command else []
            for offence in (*runs, *_offences(variant, {})):
                findings.error(node.keys.place, f'node "{node.name}" {offence}{_MAY_NOT}')
    findings.raise_errors()


def beyond_confinement(added: Iterable[Node], defaults: Mapping[str, object]) -> list[str]:
    """What these nodes of a replan do that no confinement holds. `defaults` are the user's own."""
    found = []
    for node in added:
        inner = [g for v in node.variants() if v.subflow for g in v.subflow.with_subflows()]
        offences = [f"sets `{key}`" for graph in inner for key in _unsafe_settings(graph)]
        for one in (node, *(other for graph in inner for other in graph.nodes.values())):
            for variant in (one, *one.variants()):
                # The environment of a confined command gives it nothing that `export` doesn't.
                own = {"env": variant.keys.get("env")} if variant.kind.is_command else {}
                offences += _offences(variant, {**defaults, **own})
        found += [f'"{node.name}" {offence}' for offence in dict.fromkeys(offences)]
    return found


def _unsafe_settings(graph: Graph) -> Iterator[str]:
    for key, value in graph.document.settings.items():
        is_unsafe = key in FLOW_KEYS and Trait.SAFE not in FLOW_KEYS[key].traits
        if is_unsafe and value not in (None, "", [], ()):
            yield key


def _offences(node: Node, granted: Mapping[str, object]) -> Iterator[str]:
    """A key may have the value that it has in `granted`."""

    def is_own(key: str) -> bool:
        return key not in granted or node.keys.get(key) != granted[key]

    if node.kind.runs_code and not node.kind.is_command:
        yield f"runs {node.type} code"
    if node.is_remote:
        yield "runs on a cluster"
    if node.agent and node.agent.partition(":")[0] not in _AGENTS_THAT_RUN_NO_COMMAND:
        if is_own("agent"):
            yield f'runs the agent "{node.agent}"'
    if any(reference.root == "py" and is_own(key) for key, reference in node.references):
        yield "reads a notebook variable"
    for key, spec in NODE_KEYS.items():
        if Trait.SAFE not in spec.traits and is_own(key):
            field = field_of(key)
            if key in granted or getattr(node, field) != getattr(_BLANK, field):
                yield f"sets `{key}`"
    if node.worktree is False and is_own("worktree"):
        yield "works outside a copy"
    for scorer in node.score.scorers if node.score else ():
        if scorer.type in ("code-compiles", "regex"):  # a pattern can take for ever to match
            yield f"has a {scorer.type} scorer"
    if node.permissions == "bypass" and is_own("permissions"):
        yield "bypasses the agent's permissions"
    for path in (node.cwd if is_own("cwd") else None, *node.context, *node.inputs, *node.outputs):
        if path and (path.source.startswith(("/", "~")) or ".." in path.source.split("/")):
            yield f'reaches "{path.source}", outside the workspace'
