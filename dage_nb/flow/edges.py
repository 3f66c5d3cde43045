"""Works out what each node waits for, from its dependencies and its references."""

from collections import Counter
from collections.abc import Mapping

from dage_nb.flow import graph
from dage_nb.flow.model import Node
from dage_nb.flow.problems import Findings


def possible_edges(node: Node) -> tuple[str, ...]:
    """Its dependencies, and the nodes that it reads."""
    return tuple(dict.fromkeys((*node.deps, *_read_by(node)))) if node.references else node.deps


def connect(nodes: Mapping[str, Node], findings: Findings, renamed: Mapping[str, str]) -> list[str]:
    """Sets the nodes' edges, and returns an order in which they could run."""
    edges = {name: possible_edges(node) for name, node in nodes.items()}
    for node in nodes.values():
        _check_names(node, nodes, findings, renamed)
    order = graph.sort(edges)
    if len(order) < len(nodes):
        for cycle in graph.cycles(edges):
            message = f"{graph.describe_cycle(cycle)}. Remove one of these edges."
            findings.error(nodes[cycle[0]].keys.place, message)
    if not findings.errors:
        _set_edges(nodes, order, edges)
    return order


def _check_names(
    node: Node, nodes: Mapping[str, Node], findings: Findings, renamed: Mapping[str, str]
) -> None:
    if not (node.references or node.soft_deps) and all(map(nodes.__contains__, node.deps)):
        return
    uses = [("deps" if "deps" in node.keys else "from", "depends on", dep) for dep in node.deps]
    uses += [("soft_deps", "has the soft dependency", dep) for dep in node.soft_deps]
    uses += [(key, "refers to", ref.name) for key, ref in node.references if ref.root == "nodes"]
    told = set()
    for key, verb, name in uses:
        if name not in nodes and name not in told:
            told.add(name)
            if renamed.get(name) in nodes:
                hint = f' It was renamed. Did you mean "{renamed[name]}"?'
            else:
                hint = findings.suggest(name, (other for other in nodes if other != node.name))
            message = f'node "{node.name}" {verb} "{name}", which doesn\'t exist.{hint}'
            findings.error(node.keys.place_of(key), message)


def _read_by(node: Node) -> dict[str, bool]:
    """The nodes that it refers to, and for each whether it reads more than the status."""
    read: dict[str, bool] = {}
    loops = any(variant.until for variant in node.variants())
    for key, reference in node.references:
        name = reference.name
        own_last_iteration = (
            name == node.name and loops and key not in ("when", "condition", "over", "grid")
        )
        if reference.root == "nodes" and name not in node.soft_deps and not own_last_iteration:
            read[name] = read.get(name, False) or reference.field != "status"
    return read


def _set_edges(nodes: Mapping[str, Node], order: list[str], edges: graph.Edges) -> None:
    # Ancestors are bit sets, over just the nodes that are asked about, and dropped after their
    # last use. That keeps a long chain full of references quick and small.
    asked = {other for name in order for other in edges[name][len(nodes[name].deps) :]}
    bit = {name: index for index, name in enumerate(filter(asked.__contains__, order))}
    uses = Counter(other for name in order for other in edges[name])
    lineage: dict[str, int] = {}
    for name in order:
        node = nodes[name]
        ancestors = 0
        for dep in node.deps:
            ancestors |= lineage[dep]
        needs, after = list[str](), list[str]()
        read = _read_by(node) if len(edges[name]) > len(node.deps) else {}
        for other in edges[name][len(node.deps) :]:
            if not ancestors >> bit[other] & 1:
                (needs if read[other] else after).append(other)
        for other in needs:
            ancestors |= lineage[other]
        node.any_of = node.deps if node.join != "all" else ()
        node.needs = (*(() if node.any_of else node.deps), *needs)
        node.after = tuple(after)
        if node.any_of:
            node.awaited = _awaited(node, nodes)
            node.after += node.awaited
        if uses[name]:
            lineage[name] = ancestors | 1 << bit[name] if name in bit else ancestors
        for other in edges[name]:
            uses[other] -= 1
            if not uses[other]:
                del lineage[other]


def _awaited(node: Node, nodes: Mapping[str, Node]) -> tuple[str, ...]:
    """Those of its ancestors that could stop it and, for `join: checked`, those that it reads."""
    ancestors = graph.reachable(node.deps, lambda name: nodes[name].needs + nodes[name].any_of)
    read = _read_by(node)
    if node.program:  # its dependencies are variables
        read |= dict.fromkeys(node.deps, True)
    needed = read if node.join == "checked" else {}
    return tuple(sorted(name for name in ancestors if name in needed or nodes[name].is_barrier))
