"""What a result cost when it was made, which stays with it when it is reused."""

from collections.abc import Iterable
from typing import NamedTuple

from dage_nb.engine.state import NodeState


class Figures(NamedTuple):
    """None is unknown, which is not zero."""

    tokens: int | None = None
    cost_usd: float | None = None
    seconds: float | None = None


def figures_of(node: NodeState, parts: Iterable[Figures] = ()) -> Figures:
    """The node's figures, with the tokens and cost of its `parts`, such as a sub-flow's nodes."""
    receipt = node.end.receipt if node.end else None
    if receipt and (first := receipt.get("figures")):
        return Figures(*first)
    seconds = node.seconds and round(node.seconds, 4)
    spent = [Figures(node.tokens, node.cost_usd), *parts]
    tokens = [one.tokens for one in spent if one.tokens is not None]
    costs = [one.cost_usd for one in spent if one.cost_usd is not None]
    return Figures(sum(tokens) if tokens else None, sum(costs) if costs else None, seconds)
