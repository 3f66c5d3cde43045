"""Each node's latest result in this kernel, and whether the notebook has changed since."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from dage_nb.engine import events as ev
from dage_nb.flow.document import Document
from dage_nb.flow.model import Graph, Node
from dage_nb.flow.names_read import names_read
from dage_nb.jupyter.open_notebook.alignment import Alignment, Position
from dage_nb.reuse.fingerprints import Opaque, fingerprint

_SLOW_SECONDS = 0.02


@dataclass
class Progress:
    status: ev.NodeStatus = "pending"
    started: float | None = None
    ended: float | None = None
    reused: bool = False
    reason: str = ""
    output: int = 0  # its hash


class Variables:
    """Digests of the notebook's variables that nodes read."""

    def __init__(self, namespace: Mapping[str, Any]) -> None:
        self._namespace = namespace
        self.digests: dict[str, str] = {}
        self._slow: set[str] = set()

    def take(self, names: set[str]) -> dict[str, str]:
        taken = {name: self._digest(name) for name in names}
        self.digests = self.digests | taken
        return taken

    def after_cell(self, source: str) -> None:
        """A large value is looked at again only after a cell that mentions it."""
        self.take({name for name in self.digests if name not in self._slow or name in source})

    def _digest(self, name: str) -> str:
        if name not in self._namespace:
            return ""
        value, start = self._namespace[name], time.perf_counter()
        try:
            return fingerprint(value)
        except Opaque:
            return f"object {id(value)}"
        finally:
            if time.perf_counter() - start > _SLOW_SECONDS:
                self._slow.add(name)


class RunResults:
    """One run of a notebook's flow, with what it was made from."""

    def __init__(self, graph: Graph, aligned: Alignment, at: Position, known: Variables) -> None:
        self.at, self.graph = at, graph
        self.owners = {name: aligned.owner(name) for name in graph.nodes}
        self.nodes = {name: Progress() for name in graph.nodes}
        self._reads = {name: sorted(_variables_of(node)) for name, node in graph.nodes.items()}
        self._digests = known.take({name for names in self._reads.values() for name in names})

    def apply(self, event: ev.AnyEvent) -> bool:
        """Whether it changed anything. Children count through their parent."""
        if isinstance(event, ev.RunEnded):
            for unended in self.nodes.values():
                if unended.status in ("pending", "running", "waiting"):
                    unended.status, unended.ended = "cancelled", event.time
            return True
        if not (node := self.nodes.get(getattr(event, "node", None) or "")):
            return False
        match event:
            case ev.NodeStarted() | ev.NodeAnswered():
                node.status, node.started = "running", node.started or event.time
            case ev.NodeWaiting():
                node.status = "waiting"
            case ev.NodeEnded():
                node.status, node.ended, node.reused = event.status, event.time, event.reused
                node.reason, node.output = event.reason, hash(event.output)
            case _:
                return False
        return True

    def own_change(self, name: str, now: Document, variables: Variables) -> str:
        """What has changed of the node itself since this run. Empty, if nothing."""
        then, node = self.graph.document, self.graph.nodes[name]
        if name not in now.nodes:
            return "it is no longer in the flow that ran"
        if key := _first_difference(then.nodes[name], now.nodes[name]):
            return f"its {key} changed"
        if key := _first_difference(
            *_both("defaults", then, now), lambda key: key not in now.nodes[name]
        ):
            return f"the default {key} changed"
        used = {reference.name for _, reference in node.references if reference.root == "vars"}
        reads_all = "vars" in self._reads[name]
        if key := _first_difference(
            *_both("vars", then, now), lambda key: reads_all or key in used
        ):
            return f"${{vars.{key}}} changed"
        for variable in self._reads[name]:
            if self._digests[variable] != variables.digests[variable]:
                return f"the variable {variable} changed"
        return ""

    def version_of(self, name: str) -> object:
        """Equal in two runs if the node had the same definition and gave the same result."""
        node, read = self.nodes[name], [self._digests[one] for one in self._reads[name]]
        said = None if self.graph.nodes[name].role == "gate" else node.output  # "passed in 0.1s"
        return self.graph.nodes[name].keys, read, node.status, said


def _both(setting: str, then: Document, now: Document) -> tuple[object, object]:
    return then.settings.get(setting) or {}, now.settings.get(setting) or {}


def _first_difference(
    then: object, now: object, counts: Callable[[str], bool] = lambda _: True
) -> str:
    if not isinstance(then, Mapping) or not isinstance(now, Mapping):
        return "" if then == now else "definition"
    keys = (key for key in {**now, **then} if then.get(key) != now.get(key))
    return str(next(filter(counts, keys), ""))


def _variables_of(node: Node) -> set[str]:
    names = {reference.name for _, reference in node.references if reference.root == "py"}
    for variant in node.variants():
        if variant.program:
            names |= names_read(variant.program) - {*node.upstream, node.item_name}
    return names
