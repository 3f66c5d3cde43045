"""A notebook's flows, kept in step with its cells as they are run, edited and deleted."""

import sys
import time
from collections.abc import Iterable
from itertools import count
from typing import Any

from dage_nb.dashboard.text import name_list
from dage_nb.engine.events import NodeInfo
from dage_nb.flow.document import Document, FollowUp
from dage_nb.flow.problems import FlowError, Problem
from dage_nb.formats.cell import Cell, read_cell, split_cell
from dage_nb.formats.cell_edits import Edit, with_file
from dage_nb.formats.cell_flow import DEFAULT_NAME
from dage_nb.formats.reading import read_file
from dage_nb.jupyter.cell_history import OUTSIDE, CellRecord, History, Renames
from dage_nb.jupyter.deletions import Deletions
from dage_nb.jupyter.draft import Draft
from dage_nb.jupyter.kernel import cell_label, is_headless, notebook_path, request
from dage_nb.jupyter.open_notebook.alignment import Alignment, Position
from dage_nb.jupyter.open_notebook.follower import Follower, Here, UpTo
from dage_nb.jupyter.open_notebook.margins import Margins
from dage_nb.jupyter.open_notebook.reading import is_computed
from dage_nb.jupyter.plain_cells.guard import PlainCellGuard
from dage_nb.jupyter.saved_notebook import disagreements, saved_order
from dage_nb.launch.plan import Plan


class Flows:
    """With the extension, the drafts are made anew from the open notebook before each use.

    Without it, they are what the cells that ran have left.
    """

    def __init__(self, shell: Any) -> None:
        self._shell, self._path = shell, notebook_path(shell)
        self.drafts = {DEFAULT_NAME: Draft(self._path)}
        self.name = DEFAULT_NAME
        # Since `use`, and until a run, a cell that belongs to another flow moves to this one.
        self.is_gathering = False
        self.last_run: Document | None = None
        self._history, self._renames = History(), Renames()
        self.follower = Follower(self._history, self._renames, self._path)
        self.guard = PlainCellGuard(shell)
        self.margins = Margins(shell, self.follower, self.guard)
        self.deletions = Deletions()
        self._deleted: list[str] = []  # nodes that went with their cells, and are not yet told of
        self._homes: dict[str, list[tuple[str, str]]] = {}  # each flow and key of a cell's
        self._ahead = Draft(self._path)  # with the cells below too, for previews
        self._running_id: str | None = None
        self._running: Cell | None = None
        self._serial = count()
        self._loaded_at = time.time()
        if code := request(shell).get("content", {}).get("code"):  # the cell that loads us
            self._enter(code)

    @property
    def draft(self) -> Draft:
        return self.drafts[self.name]

    def document(self, name: str | None = None) -> Document:
        return self.drafts[name or self.name].cells.document()

    def written(self, name: str | None = None) -> Document:
        return self.checked(self.document(name))

    def checked(self, document: Document) -> Document:
        """Raises FlowError for a flow with no nodes."""
        if not document.nodes:
            message = "the flow has no nodes yet. Run a cell that starts with `%%dage NAME`."
            raise FlowError(document.errors or message)
        document.renamed = dict(self._renames)
        return document

    def known(self) -> Document:
        """The flow in use with all that the notebook has for it, wherever that stands."""
        if not (notebook := self.follower.reports.in_use):
            return self.document()
        return self.follower.align(
            notebook, Position(OUTSIDE, (), self.name)
        ).flows.current.document()

    def before_cell(self, info: Any) -> None:
        if info.store_history:  # unlike the inside of %%capture
            self._enter(info.raw_cell)

    def follow(self) -> Here | None:
        """Makes the drafts those of Run All at this point. None without the extension."""
        if not (here := self._here()):
            return None
        self._adopt(self.follower.align(*here))
        return Here(here.notebook, here.position._replace(flow=self.name))

    def bring_into_line(self, *, quiet_stdout: bool = False) -> Alignment | None:
        """Like `follow`, but says what changed, and raises FlowError for a cell that is wrong."""
        aligned = None
        if here := self._here():
            self._adopt(aligned := self.follower.align_strictly(*here))
            notice = self.follower.settle(here.notebook, aligned, here.position)
        else:
            self._order_as_saved()
            notice = self._compare_with_saved()
        if notice:
            print(notice, file=sys.stderr if quiet_stdout else sys.stdout)
        return aligned

    def up_to(self) -> UpTo | None:
        return self.follower.up_to(self._metadata())

    def define(self, line: str, body: str) -> Document:
        """Raises FlowError, and then nothing has changed."""
        here, cell_id = self.follow(), self._metadata().get("cellId")
        # A widget's callback, say, can call the magic long after the last cell began.
        typed = self._running if cell_id == self._running_id else None
        cell = Cell(line, body, typed.first_line if typed else 1)
        defined = read_cell(cell, cell_label(self._shell))
        if cell_id and typed:
            key = cell_id
        elif is_headless(self._shell):  # each cell runs once
            key = f"call {next(self._serial)}"
        elif not cell_id and len(defined.nodes) == 1 and not defined.settings:
            key = f"node {next(iter(defined.nodes))}"
        elif not cell_id and defined.follow_up:
            key = self._key_without_id(defined.follow_up)
        else:  # Python can call the magic many times in one cell
            key = f"call {next(self._serial)}"
        home = next((flow for flow, _ in self._homes.get(cell_id or "", ())), self.name)
        name = self.name if here or self.is_gathering or not typed else home
        twins = self.drafts[name].cells.defined_elsewhere(key, defined.nodes) if cell_id else {}
        warn(self.drafts[name].define(key, defined))
        for twin, place in twins.items():
            message = (
                f'"{twin}" is also defined in {place}. Rename one, unless it is to be replaced.'
            )
            warn([Problem(defined.nodes.place_of(twin), message)])
        if name != self.name:
            print(f'Now using "{name}", the flow of this cell.')
            self.name = name
        if cell_id and typed and not here:
            self._forget(cell_id, but=(name, key))
        self._record(Edit("define", (), defined, key), is_whole_cell=bool(typed))
        if defined.follow_up:
            if not here:
                self._order_as_saved()
            self._announce(defined.follow_up.node, key, is_tracked=bool(cell_id))
        return defined

    def around(self, name: str) -> dict[str, NodeInfo]:
        """The nodes of the flow that this one was just defined in, as its next run will see it."""
        here = self._here()
        if not here or here.position.cell == OUTSIDE:
            return self.draft.nodes()
        position = self.follower.next_run(here.notebook, here.position.cell)
        ahead = self.follower.align(here.notebook, position)
        return {**self._ahead.nodes_of(ahead.flows.current), name: self.draft.nodes()[name]}

    def load(self, file: str) -> Document:
        self.follower.reader.forget_files()
        edit = with_file(Edit("load", (file,)), read_file(file), self.draft.cells)
        assert edit.defined
        warn(self.draft.define(edit.key, edit.defined))
        self._record(edit)
        return edit.defined

    def remove(self, names: list[str]) -> None:
        self.draft.remove(names)
        self._record(Edit("rm", tuple(names)))

    def use(self, name: str) -> None:
        self.drafts.setdefault(name, Draft(self._path))
        self.name, self.is_gathering = name, True
        self._record(Edit("use", (name,)))

    def reset(self) -> None:
        self.drafts[self.name] = Draft(self._path)
        for keys in self._homes.values():
            keys[:] = [(flow, key) for flow, key in keys if flow != self.name]
        self._record(Edit("reset"))

    def check_variables(self, plan: Plan) -> None:
        """For a flow of the Python API. Raises FlowError if a plain cell must run first."""
        here = self._here()
        if here and here.position.cell != OUTSIDE:  # or a button asks, long after the cell
            self.guard.require_current(here.notebook, here.position.cell, plan.graph)

    def _metadata(self) -> dict[str, Any]:
        return request(self._shell).get("metadata") or {}

    def _enter(self, source: str) -> None:
        metadata, reports = self._metadata(), self.follower.reports
        cell_id = self._running_id = metadata.get("cellId")
        self._running = split_cell(source)
        if reports.of_request(metadata):
            self.margins.connect()
        elif (last := reports.in_use) and any(cell.id == cell_id for cell in last.cells):
            self._adopt(self.follower.align(last, Position(OUTSIDE)))  # the extension is off now
            reports.forget()
        if not cell_id or (reports.in_use and "dage" not in metadata):
            return
        if not reports.in_use:
            for deleted in self.deletions.news_in(request(self._shell)):
                self._deleted += self._history.get(deleted, CellRecord("", "")).contents
                self._history[deleted] = CellRecord("", "")
                self._forget(deleted)
        self.guard.forget_stop(cell_id)
        if not self._running:
            self._forget(cell_id)
            self._history[cell_id] = CellRecord(source, "")

    def _here(self) -> Here | None:
        metadata = self._metadata()
        if self.follower.reports.of_request(metadata):
            self.margins.connect()
        return self.follower.locate(metadata, in_dage_cell=bool(self._running))

    def _adopt(self, aligned: Alignment) -> None:
        flows = aligned.flows
        self.drafts = {name: self.drafts.get(name) or Draft(self._path) for name in flows.flows}
        for name, cells in flows.flows.items():
            self.drafts[name].cells = cells.copy()
        self.name = flows.name
        self._homes = {
            one.cell.id: [(one.flow, edit.key) for edit in one.edits if edit.defined]
            for one in aligned.above
        }

    def _record(self, edit: Edit, *, is_whole_cell: bool = False) -> None:
        here = self._here()
        cell_id = here.position.cell if here else self._metadata().get("cellId")
        if cell_id is None:
            return
        label, record = cell_label(self._shell), self._history.get(cell_id)
        if is_whole_cell and cell_id != OUTSIDE:
            source = request(self._shell)["content"]["code"]
            self._history[cell_id] = CellRecord(source, label, [edit])
            self._renames.note(record, self._history[cell_id])
        else:
            record = self._history.setdefault(cell_id, CellRecord("", label))
            record.label, record.edits = label, [*record.edits, edit]
            record.is_computed = record.is_computed or is_computed(record.source, record.edits)
        if edit.defined and (self.name, edit.key) not in self._homes.setdefault(cell_id, []):
            self._homes[cell_id].append((self.name, edit.key))

    def _forget(self, cell_id: str, but: tuple[str, str] | None = None) -> None:
        homes = self._homes.pop(cell_id, [])
        shared = {home for others in self._homes.values() for home in others} if homes else ()
        for flow, key in homes:
            if (flow, key) != but and (flow, key) not in shared:  # two cells may load one file
                self.drafts[flow].cells.forget(key)

    def _key_without_id(self, follow_up: FollowUp) -> str:
        """Running a cell twice must not add two turns, though the front end doesn't name cells."""
        colab = self._metadata().get("colab") or {}
        return f"follow-up {colab.get('cell_id') or follow_up[:2]}"

    def _announce(self, name: str, key: str, *, is_tracked: bool) -> None:
        if name not in (nodes := self.document().nodes):
            return
        cells = self.draft.cells.follow_ups_to(name)
        number = len(nodes[name]["follow_ups"]) - len(cells[cells.index(key) + 1 :])
        drop = (
            ""
            if is_tracked or is_headless(self._shell)
            else f" `%dage rm {name}` drops the node and its follow-ups."
        )
        print(f'Follow-up {number} to "{name}".{drop}')

    def _order_as_saved(self) -> None:
        """Without the extension, only the file can show that a follow-up was inserted or moved."""
        if any(record.follow_ups for record in self._history.values()):
            ranks = saved_order(self._path, self._history, self._loaded_at)
            for draft in self.drafts.values():
                draft.cells.order_follow_ups(ranks)

    def _compare_with_saved(self) -> str:
        """Warns of each difference, and returns a notice of the nodes whose cells were deleted."""
        nodes = {name for flow in self.drafts for name in self.document(flow).nodes}
        if self._running_id and not is_headless(self._shell):
            warn(disagreements(self._path, self._history, self._running_id, nodes))
        gone, self._deleted = [name for name in self._deleted if name not in nodes], []
        if not gone:
            return ""
        return f"Dropped with a deleted cell: {name_list(gone, 10)}. If it is back, run it again."


def warn(warnings: Iterable[Problem]) -> None:
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)
