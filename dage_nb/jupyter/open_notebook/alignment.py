"""The flows that Restart and Run All would have made, on reaching a place in the notebook."""

from collections.abc import Iterable
from typing import NamedTuple

from dage_nb.flow.problems import FlowError, Problem
from dage_nb.formats.cell_edits import Edit, NamedFlows, placed_at
from dage_nb.formats.cell_flow import DEFAULT_NAME
from dage_nb.formats.run_lines import RunLine, run_lines
from dage_nb.jupyter.cell_history import OUTSIDE
from dage_nb.jupyter.open_notebook.cells import OpenCell, OpenNotebook
from dage_nb.jupyter.open_notebook.reading import Reader


class Position(NamedTuple):
    """A place between two edits."""

    cell: str  # the notebook's end, if it has no such cell
    done: tuple[Edit, ...] = ()  # the edits of that cell which come before it
    flow: str | None = None  # if another is meant than the one in use there


class ReadCell(NamedTuple):
    cell: OpenCell
    label: str
    edits: list[Edit]
    flow: str  # the one in use after it
    problems: list[Problem]


class Alignment:
    """Goes down the notebook to a position, and makes each cell's edits."""

    def __init__(self, notebook: OpenNotebook, reader: Reader, path: str, at: Position) -> None:
        self.flows = NamedFlows("", path)
        self.above: list[ReadCell] = []
        self._reader = reader
        self._owners: dict[tuple[str, str], str] = {}
        labels = notebook.labels()
        for cell in notebook.cells:
            if cell.id == at.cell:
                break
            edits: list[Edit] = []
            problems = []
            try:
                self._apply(cell.id, cell.source, reader.edits_of(cell, labels[cell.id]), edits)
            except FlowError as error:
                problems = placed_at(labels[cell.id], error)
            self.above.append(ReadCell(cell, labels[cell.id], edits, self.flows.name, problems))
        self.below = notebook.cells[len(self.above) :]  # from the position's own cell on
        self.problems = [problem for one in self.above for problem in one.problems]
        try:
            self._apply(at.cell, "", at.done, [])
        except FlowError as error:
            self.problems += placed_at(labels.get(at.cell, ""), error)
        if at.flow:
            self.flows.apply(Edit("use", (at.flow,)))

    def owner(self, node: str, flow: str | None = None) -> str:
        """The id of the cell that defines this node of that flow, or of the one in use."""
        return self._owners.get((flow or self.flows.name, node), OUTSIDE)

    def _apply(self, cell_id: str, source: str, edits: Iterable[Edit], applied: list[Edit]) -> None:
        def apply(edit: Edit) -> None:
            if edit.verb == "load":
                edit = self._reader.loaded(edit, self.flows.current)
            self.flows.apply(edit)
            applied.append(edit)
            for name in edit.defined.nodes if edit.defined else ():
                self._owners[self.flows.name, name] = cell_id

        self.flows.apply_cell(cell_id, source, edits, apply)


def next_run(whole: Alignment, cell_id: str) -> tuple[Position, RunLine | None]:
    """Where the flow that a cell adds to is next run, and that `%dage run` line.

    Failing that, it is where the flow ends, with the line of the last run above. `whole` reaches
    the notebook's end.
    """
    current, flow = DEFAULT_NAME, None
    earlier: dict[str | None, RunLine] = {}
    for one in whole.above:
        lines = reversed(run_lines(one.cell.source))
        runs = {line.after: line for line in lines if not line.names_a_file}
        for index, edit in enumerate([*one.edits, None]):
            here = Position(one.cell.id, tuple(one.edits[:index]), flow)
            if index in runs:
                if current == flow:
                    return here, runs[index]
                earlier[current] = runs[index]
            if edit and edit.verb == "reset" and current == flow:
                return here, earlier.get(flow)
            if edit and edit.verb == "use":
                current = edit.words[0]
            if one.cell.id == cell_id and flow is None and (not edit or edit.defined):
                flow = current
    return Position(OUTSIDE, (), flow), earlier.get(flow)
