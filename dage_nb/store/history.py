"""What a flow's earlier runs gave and wrote, found through the index."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

from dage_nb.engine import events as ev
from dage_nb.store.journal import event_at

_Event = TypeVar("_Event", bound=ev.Event)


class Outcome(NamedTuple):
    status: ev.NodeStatus
    end: ev.NodeEnded | None
    change: ev.FilesChanged | None


class Record(NamedTuple):
    """How a node ended in one stored run."""

    folder: Path
    node: Outcome
    resumable: bool  # it is the last run's, or that of a run which the last one resumed


class Sample(NamedTuple):
    """One real execution of a node, in the last run that made or reused it."""

    id: str
    name: str
    run: str
    end_at: int
    change_at: int | None


class Write(NamedTuple):
    """A change to the workspace that a stored run made."""

    run: str
    is_this_flows: bool
    origin: str  # why the run made the node, as in NodeInfo
    event: ev.FilesChanged


class Work(NamedTuple):
    """A change set that a node of a stored run made, or reused."""

    run: str
    flow: str
    change: str  # its id
    node: str
    owner: str  # the flow's own node that this one is, or is a part or a helper of
    origin: str  # as in NodeInfo
    by_agent: bool
    is_reused: bool
    time: float
    made: float  # no later than when it really landed
    end_at: int | None


class History:
    """The stored runs of one flow, but for the one in the folder `current`."""

    def __init__(self, workspace: Path, flow: str, current: Path | None = None) -> None:
        from dage_nb.store.index import open_index  # a run that reuses nothing starts sooner

        self._runs, self._flow = workspace / ".dage/runs", flow
        self._index = open_index(workspace, current)
        # Whoever else opens the index adds the current run, whose results are not for reuse yet.
        self._current = current.name if current else ""
        # A damaged run may have replaced what the runs before it left.
        query = "SELECT coalesce(max(run), '') FROM runs WHERE flow = ? AND damaged"
        self._after: str = self._index.execute(query, (flow,)).fetchone()[0]
        query = "SELECT run, resumes FROM runs WHERE flow = ? AND run > ? AND run != ?"
        rows = self._index.execute(query, (flow, self._after, self._current))
        resumes: dict[str, str | None] = dict(rows)
        self.last_run = max(resumes, default=None)
        self._resumable: set[str] = set()
        run = self.last_run
        while run in resumes:
            self._resumable.add(run)
            run = resumes.pop(run)

    def close(self) -> None:
        self._index.close()

    def latest(self, name: str) -> Record | None:
        """A node's last success, or a later attempt that may have left changes behind."""
        rows = self._index.execute(
            "SELECT run, status, harmless, end_at, change_at FROM nodes "
            "WHERE flow = ? AND name = ? AND run > ? AND run != ? ORDER BY run DESC",
            (self._flow, name, self._after, self._current),
        )
        for later_tries, (run, status, harmless, end_at, change_at) in enumerate(rows):
            if not harmless:
                rows.close()  # or its lock would keep other runs from updating the index
                resumable = run in self._resumable and not later_tries
                return self._record(run, status, end_at, change_at, resumable)
        return None

    def samples(self, key: str) -> list[Sample]:
        """The results that have this key: the newest run's first, each run's in its own order."""
        rows = self._index.execute(
            "SELECT sample, name, run, end_at, change_at FROM samples "
            "WHERE flow = ? AND key = ? AND run > ? AND run != ? ORDER BY run DESC, position",
            (self._flow, key, self._after, self._current),
        )
        return [Sample(*row) for row in rows]

    def record_of(self, sample: Sample) -> Record:
        return self._record(sample.run, "success", sample.end_at, sample.change_at, False)

    def writes(self, path: str, since: str) -> Iterator[Write]:
        """The changes that any flow made to a file, in their order, from the run `since` on."""
        query = "SELECT run, flow, origin, at FROM writes WHERE path = ? AND run >= ? ORDER BY 1, 4"
        for run, flow, origin, at in self._index.execute(query, (path, since)).fetchall():
            if run != self._current and (event := self._event(run, at, ev.FilesChanged)):
                yield Write(run, flow == self._flow, origin, event)

    def works(self) -> list[Work]:
        """Those of all flows, oldest first."""
        query = "SELECT * FROM works WHERE run != ? ORDER BY time"
        return [Work(*row) for row in self._index.execute(query, (self._current,))]

    def end_of(self, work: Work) -> ev.NodeEnded | None:
        return self._event(work.run, work.end_at, ev.NodeEnded)

    def _record(
        self, run: str, status: ev.NodeStatus, end: int | None, change: int | None, resumable: bool
    ) -> Record:
        events = self._event(run, end, ev.NodeEnded), self._event(run, change, ev.FilesChanged)
        return Record(self._runs / run, Outcome(status, *events), resumable)

    def _event(self, run: str, offset: int | None, kind: type[_Event]) -> _Event | None:
        event = event_at(os.path.join(self._runs, run), offset) if offset else None
        return event if isinstance(event, kind) else None
