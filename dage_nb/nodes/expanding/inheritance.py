"""What a sub-flow's node says for all the nodes in it."""

from collections.abc import Callable

from msgspec.structs import replace

from dage_nb.flow.document import overlay
from dage_nb.flow.model import Graph, Node
from dage_nb.flow.references import literal
from dage_nb.nodes.job import Job
from dage_nb.nodes.resolve import Resolver


def inheritance(job: Job, resolver: Resolver, graph: Graph) -> Callable[[Node], Node]:
    owner = job.node
    inputs, protect = (
        tuple(map(literal, resolver.render_all(globs))) for globs in (owner.inputs, owner.protect)
    )
    # Or nothing would read an agent's verdict, or a Python node's False.
    lacks_a_gate = owner.role == "gate" and all(n.role != "gate" for n in graph.nodes.values())

    def inherit(node: Node, decides: bool = False) -> Node:
        decides = decides or (lacks_a_gate and node.name == graph.final)
        heir = replace(
            node,
            cache=owner.cache if node.cache is None else node.cache,
            autofix=owner.autofix if node.autofix is None else node.autofix,
            idempotent=owner.idempotent and node.idempotent,
            inputs=node.inputs + inputs,
            protect=node.protect + protect,
            branches=tuple(inherit(branch, decides) for branch in node.branches),
        )
        if decides:
            heir.role = "gate"
        elif owner.role == "context" and node.role == "gate":
            heir.autofix = False
        elif owner.role == "context":
            heir.role = "context"
        heir.model = node.model or (None if node.agent else owner.model)
        for key in ("skills", "max_runs", "permissions"):
            if key not in node.keys:
                setattr(heir, key, getattr(owner, key))
        # A result that was made with other values of these is another result.
        keys = ("role", "model", "skills", "max_runs", "permissions")
        if changed := {k: getattr(heir, k) for k in keys if getattr(heir, k) != getattr(node, k)}:
            heir.keys = overlay(node.keys, changed, node.keys.place)
        return heir

    return inherit
