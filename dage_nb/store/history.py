"""Each node's latest result, read from the journals of a flow's earlier runs as needed."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from dage_nb.engine import events as ev
from dage_nb.engine.state import NodeState, RunState
from dage_nb.flow.child_names import any_item, is_part_of
from dage_nb.flow.problems import FlowError
from dage_nb.store.journal import read_events, read_start
from dage_nb.store.runs import run_folders


class Record(NamedTuple):
    folder: Path
    node: NodeState
    resumable: bool  # it is the last run's, or that of a run which the last one resumed


class History:
    """Finds each node's latest result. The files of an older one may have been replaced."""

    def __init__(self, workspace: Path, flow: str, current: Path | None = None) -> None:
        self._unread = _runs_of(workspace, flow, current)
        self._latest: dict[str, Record] = {}
        self._tried: set[str] = set()
        self._items: dict[object, Record] = {}
        self._next_resumable: str | None = None
        self.last_run: str | None = None
        self._read_another()

    def latest(self, name: str) -> Record | None:
        """Its last success, or a later attempt that may have left changes behind."""
        while name not in self._latest and self._read_another():
            pass
        return self._latest.get(name)

    def sibling(self, name: str, parts: Mapping[str, str]) -> Record | None:
        """Takes the result of an item that stood elsewhere in the same map, and had these parts."""
        return self._items.pop(_item_key(name, parts), None)

    def _read_another(self) -> bool:
        folder, start = next(self._unread, (None, None))
        if not folder or not start:
            return False
        try:
            state = RunState(read_events(folder))
        except (FlowError, OSError):
            self._unread = iter(())  # it may have replaced what older runs left
            return False
        resumable = self.last_run is None or start.id == self._next_resumable
        self.last_run = self.last_run or start.id
        if resumable:
            self._next_resumable = start.resumes
        # A retry of a sub-flow replaced what the nodes of its earlier tries left.
        retried = [
            name
            for name, node in state.nodes.items()
            if node.info.expands == "flow" and node.attempts > 1
        ]
        for name, node in state.nodes.items():
            if any(name != whole and is_part_of(name, whole) for whole in retried):
                node.end = None
            if name in self._latest or not (node.attempts or node.status == "success"):
                continue
            harmless = node.change and (node.change.branch or not node.change.files)
            if node.status == "success" or not harmless:
                record = Record(folder, node, resumable and name not in self._tried)
                self._latest[name] = record
                if "[" in name and node.end and node.end.receipt:
                    self._items.setdefault(_item_key(name, node.end.receipt["parts"]), record)
            self._tried.add(name)
        return True


def _item_key(name: str, parts: Mapping[str, str]) -> object:
    same_in_each_run = (part for part in parts.items() if not part[0].startswith("run:"))
    return any_item(name), frozenset(same_in_each_run)


def _runs_of(
    workspace: Path, flow: str, current: Path | None
) -> Iterator[tuple[Path, ev.RunStarted]]:
    for folder in run_folders(workspace):
        try:
            start = read_start(folder) if folder != current else None
        except (FlowError, OSError):
            continue
        if start and start.flow == flow:
            yield folder, start
