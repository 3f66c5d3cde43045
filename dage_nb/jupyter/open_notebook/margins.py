"""What the extension shows in each cell's margin, and the comm that carries it."""

import threading
import time
from typing import Any

from dage_nb.cli.notebook_runs import never_run
from dage_nb.dashboard.cell import neighbours
from dage_nb.engine import events as ev
from dage_nb.jupyter.cell_history import OUTSIDE, names_in, nodes_touched
from dage_nb.jupyter.draft import Draft
from dage_nb.jupyter.kernel import comm_for_any_page
from dage_nb.jupyter.open_notebook.alignment import Alignment, Position, ReadCell
from dage_nb.jupyter.open_notebook.cells import OpenNotebook
from dage_nb.jupyter.open_notebook.follower import Follower
from dage_nb.jupyter.open_notebook.results import RunResults, Variables
from dage_nb.jupyter.plain_cells.guard import PlainCellGuard

COMM = "dage-cells"  # both its id and its target's name
_PAUSE_SECONDS = 0.1
# A cell with several nodes shows the first of these that any of them has.
_URGENCY = ("waiting", "running", "failed", "pending", "cancelled", "success", "skipped")
_MOST_NAMES = 1000


class Margins:
    def __init__(self, shell: Any, follower: Follower, guard: PlainCellGuard) -> None:
        self._shell, self._follower, self._guard = shell, follower, guard
        self.variables = Variables(shell.user_ns)
        self._latest: dict[tuple[str, str], RunResults] = {}  # by cell id and node
        self._drafts: dict[tuple[str, str], Draft] = {}  # by notebook and flow
        self._comm: Any = None
        self._timer: threading.Timer | None = None
        self._pause = _PAUSE_SECONDS
        self._lock = threading.Lock()
        self._sent: dict[str, object] = {}

    def connect(self) -> None:
        """Called once the extension has been heard from, so other front ends see nothing."""
        manager = self._shell.kernel.comm_manager
        if not self._comm or manager.comms.get(COMM) is not self._comm:
            self._comm, self._sent = comm_for_any_page(manager, COMM), {}
            self._comm.on_msg(self._hear)

    def after_cell(self, result: Any) -> None:
        if self._comm:
            self.variables.after_cell(result.info.raw_cell if result and result.info else "")
            self.refresh()

    def begin(self, run: RunResults) -> None:
        notebooks = self._follower.reports.newest.values()
        present = {cell.id for notebook in notebooks for cell in notebook.cells}
        kept = {key: older for key, older in self._latest.items() if key[0] in present}
        self._latest = kept | {(cell, name): run for name, cell in run.owners.items()}

    def refresh(self) -> None:
        """Sends the marks soon, from another thread. Calls in quick succession send them once."""
        with self._lock:
            if not self._timer:
                self._timer = threading.Timer(self._pause, self._send)
                self._timer.daemon = True
                self._timer.start()

    def marks(self, notebook: OpenNotebook) -> dict[str, dict[str, Any]]:
        """By cell id, for each cell that defines a node, follows one up or is wrong."""
        staleness = self._staleness(notebook)
        whole = self._follower.align(notebook, Position(OUTSIDE))
        marks = {
            one.cell.id: mark for one in whole.above if (mark := self._mark(one, whole, staleness))
        }
        left_out = {key for key, _ in never_run(whole.flows)}
        for one in whole.above:
            if one.cell.id in marks and any(edit.key in left_out for edit in one.edits):
                marks[one.cell.id]["leftOut"] = True
        for cell_id, offer in self._guard.offers(notebook).items():
            marks.setdefault(cell_id, {})["offer"] = offer
        for flow, cells in whole.flows.flows.items():
            draft = self._drafts.setdefault((notebook.path, flow), Draft(notebook.path))
            for name, around in neighbours(draft.nodes_of(cells)).items():
                cell_id = whole.owner(name, flow)
                if marks.get(cell_id, {}).get("nodes") == [name]:
                    marks[cell_id]["neighbours"] = around
        return marks

    def _hear(self, message: dict[str, Any]) -> None:
        self._follower.reports.hear(message["content"]["data"])
        self._sent = {}  # it may be a new page
        self.refresh()

    def _send(self) -> None:
        start = time.thread_time()
        with self._lock:  # held throughout, or older marks could overtake newer ones
            self._timer = None
            for path, notebook in self._follower.reports.newest.items():
                if (marks := self.marks(notebook)) != self._sent.get(path):
                    self._sent[path] = marks
                    self._comm.send({"path": path, "now": time.time(), "marks": marks})
        self._pause = max(_PAUSE_SECONDS, 20 * (time.thread_time() - start))

    def _mark(
        self, one: ReadCell, whole: Alignment, staleness: dict[tuple[str, str], str]
    ) -> dict[str, Any]:
        names = nodes_touched(one.edits)
        # A follow-up's cell shows the result of its node.
        defined = names_in(one.edits)
        keys = {name: (whole.owner(name, one.flow), name) for name in names}
        keys |= {name: (one.cell.id, name) for name in defined}
        mark: dict[str, Any] = {"nodes": names[:_MOST_NAMES]} if names else {}
        if one.problems:
            return {**mark, "problem": one.problems[0].message}
        runs = {name: run for name in names if (run := self._latest.get(keys[name]))}
        if not runs:
            return mark
        nodes = {name: run.nodes[name] for name, run in runs.items()}
        name = min(nodes, key=lambda name: _URGENCY.index(nodes[name].status))
        mark |= {"node": name, "status": nodes[name].status, "reason": nodes[name].reason[:200]}
        mark["reused"] = all(node.reused for node in nodes.values())
        mark["started"] = min(filter(None, (node.started for node in nodes.values())), default=None)
        ends = [node.ended for node in nodes.values()]
        mark["ended"] = max(filter(None, ends)) if all(ends) else None
        for other in names:
            cause = staleness.get(keys[other]) if other in runs else "it has not run"
            if cause:
                return {**mark, "stale": cause if len(names) == 1 else f"{other}: {cause}"}
        return mark

    def _staleness(self, notebook: OpenNotebook) -> dict[tuple[str, str], str]:
        """Why each result is out of date. Staleness flows to a node's dependants."""
        latest, causes = self._latest, dict[tuple[str, str], str]()
        for run in dict.fromkeys(latest.values()):
            now = self._follower.align(notebook, run.at).flows.current.document()
            found: dict[str, str] = {}
            for name in run.graph.order:
                upstream = run.graph.nodes[name].upstream
                cause = run.own_change(name, now, self.variables)
                for other in () if cause else upstream:
                    newer = latest.get((run.owners[other], other), run)
                    if newer is not run and newer.version_of(other) != run.version_of(other):
                        cause = f'"{other}" has run again'
                    elif found[other]:
                        cause = f'it follows "{other}"'
                found[name] = cause
                if latest.get((run.owners[name], name)) is run:
                    causes[run.owners[name], name] = cause
        return causes


class MarginListener:
    """Hears the runs of one `%dage run`. `upcoming` is set before each starts."""

    def __init__(self, margins: Margins) -> None:
        self._margins = margins
        self.upcoming: RunResults | None = None
        self._run: RunResults | None = None

    def __call__(self, event: ev.AnyEvent) -> None:
        if isinstance(event, ev.RunStarted):
            self._run = self.upcoming
            if self._run:
                self._margins.begin(self._run)
                self._margins.refresh()
        elif self._run and self._run.apply(event):
            self._margins.refresh()
