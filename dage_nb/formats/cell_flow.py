"""The flow that a notebook's cells add up to."""

from collections.abc import Iterable
from copy import copy
from itertools import count
from pathlib import Path

from dage_nb.flow.document import Document, Keys
from dage_nb.flow.problems import FlowError, Place, did_you_mean
from dage_nb.formats.writing import moved_to

DEFAULT_NAME = "main"  # of a notebook's flow, until `%dage use` names another


class CellFlow:
    """Where two cells define the same thing, the one that ran last wins."""

    def __init__(self, source: str, path: str) -> None:
        self._source, self._path = source, path
        self._cells: dict[str, Document] = {}
        self._positions: dict[str, int] = {}  # a node keeps its place when its cell runs again
        self._next_position = count()

    def define(self, cell: str, defined: Document) -> None:
        earlier = self._cells.pop(cell, None)
        self._cells[cell] = defined
        if earlier and len(earlier.nodes) == len(defined.nodes) == 1:
            (old,), (new,) = earlier.nodes, defined.nodes
            self._positions.setdefault(new, self._positions[old])
        for name in defined.nodes:
            self._positions.setdefault(name, next(self._next_position))

    def adopt(self, loaded: Document) -> Document:
        """A file's flow, with each `use` still leading to the sub-flow beside that file."""
        folder = Path(self._path).resolve().parent
        if loaded.errors or Path(loaded.path or "").parent == folder:
            return loaded
        adopted = loaded.copy()
        for name, keys in moved_to(loaded, folder).nodes.items():
            if keys != loaded.nodes[name]:  # the others keep the lines of their keys
                adopted.nodes[name] = keys
        return adopted

    def copy(self) -> "CellFlow":
        twin = copy(self)
        twin._cells, twin._positions = dict(self._cells), dict(self._positions)
        return twin

    def defined_elsewhere(self, cell: str, names: Iterable[str]) -> dict[str, Place]:
        others = [other.nodes for key, other in self._cells.items() if key != cell]
        return {name: nodes.place_of(name) for name in names for nodes in others if name in nodes}

    def forget(self, cell: str) -> None:
        self._cells.pop(cell, None)

    def remove(self, name: str) -> None:
        owners = [cell for cell, defined in self._cells.items() if name in defined.nodes]
        if not owners:
            raise FlowError(
                f'there is no node "{name}".{did_you_mean(name, self.document().nodes)}'
            )
        for cell in owners:
            self._cells[cell] = self._cells[cell].copy()  # a copy of this flow may share it
            del self._cells[cell].nodes[name]

    def document(self) -> Document:
        merged = Document(self._source, self._path)
        for cell in self._cells.values():
            merged.update(cell)
        nodes, merged.nodes = merged.nodes, Keys(place=merged.nodes.place)
        for name in sorted(nodes, key=self._positions.__getitem__):
            merged.nodes.put(name, nodes[name], nodes.place_of(name))
        return merged
