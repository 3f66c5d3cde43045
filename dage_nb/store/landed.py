"""Picks, from a run's events, the changes that it made to the workspace itself."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from dage_nb.engine import events as ev
from dage_nb.engine.state import RunState
from dage_nb.flow.graph import reachable


def landed_changes(state: RunState, events: Iterable[ev.AnyEvent]) -> Iterator[ev.FilesChanged]:
    """In their order. What was only reused, set aside or made in a branch's copy is left out."""
    nodes, children = state.nodes, defaultdict[str | None, list[str]](list)
    # Competing branches work in copies, and the winner's work lands as their parent's.
    races = [
        name for name, node in nodes.items() if node.info.expands == "branches" and node.change
    ]
    for name, node in nodes.items() if races else ():
        children[node.info.parent].append(name)
    in_copies = reachable([name for race in races for name in children[race]], children.__getitem__)
    for event in events:
        if isinstance(event, ev.FilesChanged) and not event.aside and event.node not in in_copies:
            if event.node in nodes and nodes[event.node].attempts:
                yield event
