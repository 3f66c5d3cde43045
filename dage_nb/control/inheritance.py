"""What a sub-flow's node says for all the nodes in it."""

from collections.abc import Callable

from msgspec.structs import replace

from dage_nb.flow.document import overlay
from dage_nb.flow.keys import Trait, field_of, keys_with
from dage_nb.flow.model import Graph, Node
from dage_nb.flow.references import literal
from dage_nb.runtime.job import Job
from dage_nb.runtime.references import Resolver


def inheritance(job: Job, resolver: Resolver, graph: Graph) -> Callable[[Node], Node]:
    """Gives the function that turns a node of the sub-flow into the one that runs."""
    owner, handed_down = job.node, keys_with(Trait.TO_SUBFLOW)
    inputs, protect, may_change = (
        tuple(map(literal, resolver.render_all(globs)))
        for globs in (owner.inputs, owner.protect, owner.may_change)
    )
    # Its final node then becomes the gate, so that a verdict or a False is still read.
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
            unprotected=node.unprotected or (owner.unprotected and not node.protect),
            may_change=node.may_change + may_change,
            branches=tuple(inherit(branch, decides) for branch in node.branches),
        )
        if decides:
            heir.role = "gate"
        elif owner.role == "context" and node.role == "gate":
            heir.autofix = False
        elif owner.role == "context":
            heir.role = "context"
        heir.model = node.model or (None if node.agent else owner.model)
        for key in handed_down:
            if key not in node.keys:
                setattr(heir, field_of(key), getattr(owner, field_of(key)))
        # A result that was made with other values of these is another result.
        values = {key: getattr(heir, field_of(key)) for key in ("role", "model", *handed_down)}
        if changed := {k: new for k, new in values.items() if new != getattr(node, field_of(k))}:
            heir.keys = overlay(node.keys, changed, node.keys.place)
        return heir

    return inherit
