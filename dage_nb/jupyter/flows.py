"""A notebook's flows, kept in step with its cells as they are run, edited and deleted."""

import sys
from collections.abc import Iterable
from itertools import count
from typing import Any

from dage_nb.flow.document import Document
from dage_nb.flow.problems import FlowError, Problem
from dage_nb.formats.cell import Cell, read_cell, split_cell
from dage_nb.formats.cell_flow import DEFAULT_NAME
from dage_nb.jupyter.draft import Draft
from dage_nb.jupyter.kernel import cell_label, notebook_path, request


class Flows:
    def __init__(self, shell: Any) -> None:
        self._shell, self._path = shell, notebook_path(shell)
        self.drafts = {DEFAULT_NAME: Draft(self._path)}
        self.name = DEFAULT_NAME
        # Since `use`, and until a run, a cell that belongs to another flow moves to this one.
        self.is_gathering = False
        self._homes: dict[str, tuple[str, list[str]]] = {}  # a cell's flow, and its keys there
        self._running_id: str | None = None
        self._running: Cell | None = None
        self._serial = count()

    @property
    def draft(self) -> Draft:
        return self.drafts[self.name]

    def document(self, name: str | None = None) -> Document:
        return self.drafts[name or self.name].cells.document()

    def written(self, name: str | None = None) -> Document:
        """Raises FlowError for a flow with no nodes."""
        if not (document := self.document(name)).nodes:
            raise FlowError("the flow has no nodes yet. Run a cell that starts with `%%dage NAME`.")
        return document

    def use(self, name: str) -> None:
        self.drafts.setdefault(name, Draft(self._path))
        self.name, self.is_gathering = name, True

    def reset(self) -> None:
        self.drafts[self.name] = Draft(self._path)
        self._homes = {cell: home for cell, home in self._homes.items() if home[0] != self.name}

    def before_cell(self, info: Any) -> None:
        """A front end reports a deleted cell once, with whichever cell runs next."""
        if not info.store_history:  # such as the inside of %%capture
            return
        metadata = request(self._shell).get("metadata", {})
        self._running_id, self._running = metadata.get("cellId"), split_cell(info.raw_cell)
        for cell_id in metadata.get("deletedCells") or ():
            self._forget(cell_id)
        if self._running_id and not self._running:
            self._forget(self._running_id)

    def define(self, line: str, body: str) -> Document:
        """Raises FlowError, and then nothing has changed."""
        cell_id = request(self._shell).get("metadata", {}).get("cellId")
        # A widget's callback, say, can call the magic long after the last cell began.
        typed = self._running if cell_id == self._running_id else None
        cell = Cell(line, body, typed.first_line if typed else 1)
        defined = read_cell(cell, cell_label(self._shell))
        if cell_id and typed:
            key = cell_id
        elif not cell_id and len(defined.nodes) == 1 and not defined.settings:
            key = f"node {next(iter(defined.nodes))}"
        else:  # Python can call the magic many times in one cell
            key = f"call {next(self._serial)}"
        home, keys = self._homes.get(cell_id or "", (self.name, []))
        name = self.name if self.is_gathering or not typed else home
        twins = self.drafts[name].cells.defined_elsewhere(key, defined.nodes) if cell_id else {}
        warn(self.drafts[name].define(key, defined))
        for twin, place in twins.items():
            message = f'"{twin}" is also defined in {place}. The one that ran last counts.'
            warn([Problem(defined.nodes.place_of(twin), message)])
        if name != self.name:
            print(f'Now using "{name}", the flow of this cell.')
            self.name = name
        if cell_id:
            if typed and home != name:
                self._forget(cell_id)
            self._homes[cell_id] = (name, [key] if typed else [*keys, key])
        return defined

    def _forget(self, cell_id: str) -> None:
        name, keys = self._homes.pop(cell_id, (self.name, []))
        for key in keys:
            self.drafts[name].cells.forget(key)


def warn(warnings: Iterable[Problem]) -> None:
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)
