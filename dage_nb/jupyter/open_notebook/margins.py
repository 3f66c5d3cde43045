"""What the extension shows in each cell's margin, and the comm that carries it."""

import threading
import time
from typing import Any, NamedTuple

from dage_nb.cli.notebook_runs import never_run
from dage_nb.dashboard.cell import neighbours
from dage_nb.engine import events as ev
from dage_nb.jupyter.cell_history import OUTSIDE, nodes_touched
from dage_nb.jupyter.draft import Draft
from dage_nb.jupyter.kernel import comm_for_any_page
from dage_nb.jupyter.open_notebook.alignment import Alignment, Position, ReadCell
from dage_nb.jupyter.open_notebook.cells import OpenNotebook
from dage_nb.jupyter.open_notebook.follower import Follower
from dage_nb.jupyter.open_notebook.results import LiveRun, Subject, stored_standings
from dage_nb.jupyter.plain_cells.guard import PlainCellGuard
from dage_nb.launch.standing import Cause, Standing

COMM = "dage-cells"  # both its id and its target's name
_PAUSE_SECONDS = 0.1
_REST = 5  # times as long as the last marks took to make
# A cell with several nodes shows the first of these that any of them has.
_URGENCY = ("waiting", "running", "failed", "pending", "cancelled", "success", "skipped")
_MOST_NAMES = 1000


class _Shown(NamedTuple):
    """One node's result, as a margin shows it."""

    status: ev.NodeStatus
    started: float | None  # later by as long as it has waited for a person
    end: ev.NodeEnded | None
    cause: Cause | None


class Margins:
    def __init__(self, shell: Any, follower: Follower, guard: PlainCellGuard) -> None:
        self._shell, self._follower, self._guard = shell, follower, guard
        self._runs: dict[Subject, LiveRun] = {}  # the latest of this kernel that had each
        self._standings: dict[str, dict[Subject, Standing]] = {}  # by notebook
        self._changed_at: float | None = None  # when something last happened that they don't know
        self._drafts: dict[tuple[str, str], Draft] = {}  # by notebook and flow
        self._comm: Any = None
        self._timer: threading.Timer | None = None
        self._rests_until = 0.0
        self._scheduling, self._sending = threading.Lock(), threading.Lock()
        self._sent: dict[str, object] = {}

    def connect(self) -> None:
        """Called once the extension has been heard from, so other front ends see nothing."""
        manager = self._shell.kernel.comm_manager
        if not self._comm or manager.comms.get(COMM) is not self._comm:
            self._comm, self._sent = comm_for_any_page(manager, COMM), {}
            self._comm.on_msg(self._hear)

    def close(self) -> None:
        """Sends nothing more, not even marks that were already due."""
        with self._sending:
            self._comm = None

    def after_cell(self, _result: object) -> None:
        self.refresh()

    def begin(self, run: LiveRun) -> None:
        self._runs = self._runs | dict.fromkeys(run.names, run)

    def refresh(self, *, judges: bool = True) -> None:
        """Sends the marks soon, from another thread. Calls in quick succession send them once.

        Unless it `judges`, stored results keep the staleness that they had.
        """
        with self._scheduling:
            if judges:
                self._changed_at = time.monotonic()
            if self._comm and not self._timer:
                pause = max(_PAUSE_SECONDS, self._rests_until - time.monotonic())
                self._timer = threading.Timer(pause, self._send)
                self._timer.daemon = True
                self._timer.start()

    def _hear(self, message: dict[str, Any]) -> None:
        self._follower.reports.hear(message["content"]["data"])
        self._sent = {}  # it may be a new page
        self.refresh()

    def _send(self) -> None:
        with self._sending:  # held throughout, or older marks could overtake newer ones
            with self._scheduling:
                # Under Run All, judging waits until the cells have stopped coming.
                changed_at, self._timer = self._changed_at, None
                judges = bool(changed_at and time.monotonic() - changed_at > _PAUSE_SECONDS / 2)
                self._changed_at = None if judges else changed_at
            if not self._comm:
                return
            start = time.thread_time()
            for path, notebook in self._follower.reports.newest.items():
                whole = self._follower.align(notebook, Position(OUTSIDE))
                if judges:
                    self._judge(notebook, whole)
                if (marks := self._marks(notebook, whole)) != self._sent.get(path):
                    self._sent[path] = marks
                    self._comm.send({"path": path, "now": time.time(), "marks": marks})
            self._rests_until = time.monotonic() + _REST * (time.thread_time() - start)
        if self._changed_at:
            self.refresh(judges=False)

    def _judge(self, notebook: OpenNotebook, whole: Alignment) -> None:
        """A result that can't be judged just now stays, as one that may change."""
        try:
            found, error = stored_standings(notebook, whole.flows, self._guard, self._shell.user_ns)
        except Exception as raised:  # from the disk, or a user's object that a cell is changing
            found, error = {}, f"it can't be judged: {raised}"
        cause = Cause(error.removesuffix("."), is_sure=False)
        earlier = self._standings.get(notebook.path, {}) if error else {}
        kept = {subject: one._replace(cause=cause) for subject, one in earlier.items()}
        self._standings[notebook.path] = kept | found

    def _marks(self, notebook: OpenNotebook, whole: Alignment) -> dict[str, dict[str, Any]]:
        """By cell id, for each cell that defines a node, or has anything else to say."""
        standings = self._standings.get(notebook.path, {})
        left_out = {key for key, _ in never_run(whole.flows)}
        marks = {}
        for one in whole.above:
            if mark := self._mark(one, standings):
                is_left_out = any(edit.key in left_out for edit in one.edits)
                marks[one.cell.id] = mark | {"leftOut": True} if is_left_out else mark
        for cell_id, offer in self._guard.offers(notebook).items():
            marks.setdefault(cell_id, {})["offer"] = offer
        for flow, cells in whole.flows.flows.items():
            draft = self._drafts.setdefault((notebook.path, flow), Draft(notebook.path))
            for name, around in neighbours(draft.nodes_of(cells)).items():
                cell_id = whole.owner(name, flow)
                if marks.get(cell_id, {}).get("nodes") == [name]:
                    marks[cell_id]["neighbours"] = around
        return marks

    def _mark(self, one: ReadCell, standings: dict[Subject, Standing]) -> dict[str, Any]:
        subjects = [(edit.key, name) for edit in one.edits for name in nodes_touched([edit])]
        mark: dict[str, Any] = {}
        if subjects:
            mark["nodes"] = [name for _, name in subjects[:_MOST_NAMES]]
        if one.problems:
            return {**mark, "problem": one.problems[0].message}
        shown = {one[1]: self._shown(one, standings.get(one, Standing())) for one in subjects}
        if not (nodes := {name: node for name, node in shown.items() if node}):
            return mark
        name = min(nodes, key=lambda name: _URGENCY.index(nodes[name].status))
        end, ends = nodes[name].end, [node.end for node in nodes.values()]
        mark |= {
            "node": name,
            "status": nodes[name].status,
            "reason": end.reason[:200] if end else "",
        }
        mark["reused"] = all(end and end.reused for end in ends)
        mark["started"] = min(filter(None, (node.started for node in nodes.values())), default=None)
        mark["ended"] = max(end.time for end in ends if end) if all(ends) else None
        for name, node in shown.items():
            if cause := node.cause if node else Cause("it has not run"):
                text = cause.text.replace("`", "")
                mark["stale"] = text if len(shown) == 1 else f"{name}: {text}"
                return mark | {"isSure": cause.is_sure}
        return mark

    def _shown(self, subject: Subject, stored: Standing) -> _Shown | None:
        run = self._runs.get(subject)
        start, node = run and run.state.start, run and run.node(subject)
        is_stored = bool(start and start.id == stored.run)
        is_unjudged = bool(self._changed_at and start and start.id > stored.run)
        if run and node and (not run.state.end or (node.end and (is_stored or is_unjudged))):
            started = node.started and node.started + node.waited
            return _Shown(node.status, started, node.end, stored.cause if is_stored else None)
        if not (end := stored.end):
            return None
        seconds = (end.receipt or {}).get("figures", [None])[-1]
        return _Shown(end.status, seconds and end.time - seconds, end, stored.cause)


class MarginListener:
    """Hears the runs of one `%dage run`. `upcoming` is set before each starts."""

    def __init__(self, margins: Margins) -> None:
        self._margins = margins
        self.upcoming: LiveRun | None = None
        self._run: LiveRun | None = None

    def __call__(self, event: ev.AnyEvent) -> None:
        if isinstance(event, ev.RunStarted):
            self._run = self.upcoming
            if self._run:
                self._margins.begin(self._run)
        if self._run and self._run.apply(event):
            self._margins.refresh(judges=isinstance(event, ev.RunEnded))
