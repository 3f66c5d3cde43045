"""Brings the flows into line with the open notebook, and says what that changed."""

import time
from typing import Any, NamedTuple

from dage_nb.cli.notebook_runs import never_run
from dage_nb.flow.document import Document
from dage_nb.flow.problems import FlowError
from dage_nb.formats.cell_edits import Edit
from dage_nb.formats.run_lines import RunLine
from dage_nb.jupyter.cell_history import OUTSIDE, CellRecord, History, Renames, nodes_touched
from dage_nb.jupyter.open_notebook.alignment import (
    Alignment,
    Position,
    ReadCell,
    next_run,
)
from dage_nb.jupyter.open_notebook.cells import OpenNotebook, Reports
from dage_nb.jupyter.open_notebook.notice import Notice
from dage_nb.jupyter.open_notebook.reading import Reader


class Here(NamedTuple):
    """Where the running code stands in the open notebook."""

    notebook: OpenNotebook
    position: Position


class UpTo(NamedTuple):
    """A click on "Run up to here"."""

    cell: str
    nodes: list[str]
    line: RunLine | None  # whose flags it takes


class _Settled(NamedTuple):
    document: Document
    time: float


class Follower:
    def __init__(self, history: History, renames: Renames, path: str) -> None:
        self.reports = Reports()
        self.reader = Reader(history)
        self._history, self._renames, self._path = history, renames, path
        self._settled: dict[tuple[str, int], _Settled] = {}  # at each cell that used the flow

    def locate(self, metadata: dict[str, Any], *, in_dage_cell: bool) -> Here | None:
        """Where a request stands. Code that is in no cell stands at the notebook's end."""
        if notebook := self.reports.of_request(metadata):
            if cell_id := metadata["dage"].get("upTo"):
                return Here(notebook, self.next_run(notebook, cell_id))
            cell_id = metadata.get("cellId", OUTSIDE)
        elif notebook := self.reports.in_use:
            cell_id = OUTSIDE
        else:
            return None
        # The record of a %%dage cell is still that of its last run.
        record = None if in_dage_cell and cell_id else self._history.get(cell_id)
        return Here(notebook, Position(cell_id, tuple(record.edits if record else ())))

    def next_run(self, notebook: OpenNotebook, cell_id: str) -> Position:
        return next_run(self.align(notebook, Position(OUTSIDE)), cell_id)[0]

    def up_to(self, metadata: dict[str, Any]) -> UpTo | None:
        """None for any other request. Raises FlowError."""
        notebook = self.reports.of_request(metadata)
        if not notebook or not (cell_id := metadata["dage"].get("upTo")):
            return None
        whole = self.align(notebook, Position(OUTSIDE))
        (own,) = (one for one in whole.above if one.cell.id == cell_id)
        names = nodes_touched(own.edits)
        if own.problems or not names:
            raise FlowError(own.problems or f"{own.label} defines no node.")
        return UpTo(cell_id, names, next_run(whole, cell_id)[1])

    def align(self, notebook: OpenNotebook, at: Position) -> Alignment:
        """Changes nothing, and skips the cells that are wrong."""
        return Alignment(notebook, self.reader, self._path, at)

    def align_strictly(self, notebook: OpenNotebook, at: Position) -> Alignment:
        """Reads loaded files again. Raises FlowError where Run All would have stopped."""
        self.reader.forget_files()
        aligned = self.align(notebook, at)
        if aligned.problems:
            raise FlowError(aligned.problems)
        return aligned

    def settle(self, notebook: OpenNotebook, aligned: Alignment, at: Position) -> str:
        """Records the cells as read. Returns a notice of how they differ from what was known."""
        notice, history, document = Notice(), self._history, aligned.flows.current.document()
        last = self._settled.get((at.cell, len(at.done)))
        since = (record for record in history.values() if last and record.time > last.time)
        run_since = [name for record in since for name in nodes_touched(record.edits)]
        for one in aligned.above:
            if one.flow == aligned.flows.name or any(not edit.defined for edit in one.edits):
                self._record(one, notice)
        present = {cell.id for one in self.reports.newest.values() for cell in one.cells}
        present |= {at.cell, *(one.cell.id for one in aligned.above)}
        for cell_id in history.keys() - present - {cell.id for cell in aligned.below}:
            notice.cell_changed(history.pop(cell_id).edits, ())
        unrun = never_run(self.align(notebook, Position(OUTSIDE)).flows)
        replaced = aligned.flows.current.replaced()  # of which the run warns
        notice.left_out(name for key, name in unrun if (key, name) not in replaced)
        if last:
            notice.cells_moved(last.document, document, run_since)
        self._settled[at.cell, len(at.done)] = _Settled(document, time.time())
        return str(notice)

    def _record(self, one: ReadCell, notice: Notice) -> None:
        record = self._history.get(one.cell.id)
        before: list[Edit] = record.edits if record else []
        if before == one.edits:
            return
        notice.cell_changed(before, one.edits)
        is_computed = bool(record and record.is_computed and record.source == one.cell.source)
        read = CellRecord(one.cell.source, one.label, one.edits, is_computed)
        self._renames.note(record, read)
        self._history[one.cell.id] = read
