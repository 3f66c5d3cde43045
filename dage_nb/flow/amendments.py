"""Applies a replan's proposal to a graph: whole, or not at all."""

from collections.abc import Collection, Mapping
from typing import Any

from dage_nb.flow import parsers as p
from dage_nb.flow.document import Keys
from dage_nb.flow.graph import reachable
from dage_nb.flow.model import Graph, Loader
from dage_nb.flow.problems import FlowError, Place
from dage_nb.flow.validate import unset_variables, validate

_read: p.Parser[dict[str, Any]] = p.record(
    dict,
    justification=p.text,
    add=lambda value: p.mapping(value or {}),
    remove=p.names,
)


def amended(
    graph: Graph,
    proposal: object,
    pending: Collection[str],
    load: Loader,
    given: Collection[str],
    after: str,
) -> Graph:
    """A node that is unaffected is the same object in the result. Raises FlowError.

    `after` is the node that asked. New nodes that name no dependency follow it.
    """
    try:
        change = _read(proposal)
    except ValueError as error:
        raise FlowError(f"the proposal: {error}") from None
    add, remove = Keys(change.get("add"), Place("the proposal")), change.get("remove", ())
    _check_request(graph, change, pending)
    document = graph.document.copy()
    for name in [name for name in document.nodes if name not in graph.nodes or name in remove]:
        if name not in add:
            del document.nodes[name]
    for name, keys in add.items():
        if isinstance(keys, Mapping) and not keys.get("deps") and not keys.get("from"):
            keys = Keys(keys)
            keys["deps"] = [after]
        document.nodes.put(name, keys, add.place_of(name))
    rewired = _bridge(graph, document.nodes, set(remove) - add.keys(), add)
    result = validate(document, load, given)
    for name in graph.nodes.keys() - {*remove, *rewired}:
        result.nodes[name] = graph.nodes[name]
    if len(result.nodes) > (most := graph.settings.replan.max_nodes):
        raise FlowError(f"it would have {len(result.nodes)} nodes; max_nodes is {most}.")
    if unset := unset_variables(result, given):
        raise FlowError(f"there is no value for {', '.join(unset)}.")
    if started := [name for name in rewired if name not in pending]:
        raise FlowError(f'"{started[0]}" depends on what would be removed, and has started.')
    _check_gates(graph, result, remove, add)
    return result


def _check_request(graph: Graph, change: Mapping[str, Any], pending: Collection[str]) -> None:
    add, remove = change.get("add", {}), change.get("remove", ())
    if not change.get("justification", "").strip():
        raise FlowError("the proposal gives no justification.")
    if not add and not remove:
        raise FlowError("the proposal changes nothing.")
    for name in remove:
        if name not in pending:
            raise FlowError(f'"{name}" is no pending node, so it can\'t be removed.')
        if graph.nodes[name].is_barrier:
            raise FlowError(f'"{name}" is or holds a gate or an approval, which can\'t be removed.')
    for name in add:
        if name in graph.nodes and name not in remove:
            raise FlowError(f'there is a node "{name}" already.')
        if isinstance(add[name], Mapping) and add[name].get("may_change"):
            raise FlowError(f'"{name}" sets `may_change`, which only the flow itself may.')


def _bridge(graph: Graph, nodes: Keys, gone: set[str], added: Collection[str]) -> list[str]:
    """Dependants of a removed node take over its dependencies. Returns their names."""
    rewired = []
    for name, node in graph.nodes.items():
        if name in nodes and name not in added and gone & {*node.deps, *node.soft_deps}:
            behind = reachable(node.deps, lambda n: graph.nodes[n].upstream if n in gone else ())
            keys = nodes[name] = Keys(nodes[name])
            keys.update({"from": [], "soft_deps": [n for n in node.soft_deps if n not in gone]})
            keys["deps"] = [other for other in graph.nodes if other in behind - gone]
            rewired.append(name)
    return rewired


def _barriers(graph: Graph) -> dict[str, set[str]]:
    """For each node, the gates and approvals without which it can't run."""
    behind: dict[str, set[str]] = {}
    through: dict[str, set[str]] = {}
    for name in graph.order:
        node = graph.nodes[name]
        either = set.intersection(*(through[dep] for dep in node.any_of)) if node.any_of else set()
        behind[name] = either.union(*(through[dep] for dep in node.needs))
        through[name] = behind[name] | {name} if node.is_barrier else behind[name]
    return behind


def _check_gates(old: Graph, new: Graph, removed: Collection[str], added: Collection[str]) -> None:
    before, now = _barriers(old), _barriers(new)
    # Or a guarded node could be removed, and come back unguarded under another name.
    of_the_removed = set[str]().union(*(before[name] for name in removed if name not in now))
    for name, barriers in now.items():
        required = before.get(name, of_the_removed if name in added else set())
        if escaped := sorted(required - barriers):
            raise FlowError(f'"{name}" would not be behind "{escaped[0]}", and has to be.')
