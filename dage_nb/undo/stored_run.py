"""`diff`, `undo` and `apply`, for the nodes of one stored run."""

import asyncio
import contextlib
import os
from collections.abc import Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from dage_nb.changes.change_set import ChangeSet, load_change
from dage_nb.changes.workspace import Workspace
from dage_nb.engine import events as ev
from dage_nb.engine.state import RunState
from dage_nb.flow.child_names import is_part_of
from dage_nb.flow.phrases import counted, listed
from dage_nb.flow.problems import FlowError, did_you_mean
from dage_nb.store.history import History, Work
from dage_nb.store.journal import is_running, read_events
from dage_nb.store.secrets import Secrets
from dage_nb.store.undo_log import read_undo_log
from dage_nb.undo.landing import put_in_place, take_back
from dage_nb.undo.patch import patch_of_changes
from dage_nb.undo.standing import standing_work
from dage_nb.workspace.git import GitError
from dage_nb.workspace.repository import Repository
from dage_nb.workspace.states import printable

_T = TypeVar("_T")


class Done(NamedTuple):
    """What an undo or an apply did."""

    nodes: list[str]  # whose changes were asked for
    along: list[str]  # later ones that had changed the same lines
    files: list[str]  # none, if they were that way already

    def in_words(self, verb: str) -> str:
        if not self.nodes:
            return "No tracked file was changed, so there is nothing to do."
        if not self.files:
            return f"The files are that way already, for {listed(self.nodes)}."
        lines = [f"{verb} the changes of {listed(self.nodes, 20)}."]
        if self.along:
            lines.append(f"With them went those of {listed(self.along, 20)}, to the same lines.")
        lines.append(f"{counted(len(self.files), 'file')} changed: {listed(self.files, 20)}.")
        return "\n".join(lines)


class RunChanges:
    """The changes of a stored run's `nodes`, or of all of them. Raises FlowError.

    A node's changes include those of its items, sub-flow and repairs, and those that it reused.
    """

    def __init__(self, folder: Path, nodes: Sequence[str] = ()) -> None:
        self._folder, self._workspace, self._names = folder, Workspace(folder.parents[2]), nodes
        self._events = read_events(folder)
        self._state = state = RunState(self._events)
        assert state.start
        root = self._workspace.root
        with contextlib.closing(History(root, state.start.flow)) as history:
            self._in_place = standing_work(history, root).in_place
            before = standing_work(history, root, until=state.start.time).in_place
            own = [work for work in history.works() if work.run == folder.name]
        works = self._with_earlier_repairs(own, before)
        known = [*state.nodes, *(work.node for work in works)]
        for name in nodes:
            if name not in known:
                raise FlowError(
                    f'run {folder.name} has no node "{name}".{did_you_mean(name, known)}'
                )
        self._works = [work for work in works if self._is_asked_for(work.node)]

    def diff(self, secrets: Secrets | None = None) -> bytes:
        """The patch. For a node that is named, it may be of work that was never merged."""
        try:
            changes = self._changes()
            if changes and not self._has_only_patches():
                store, secrets = self._workspace.store, secrets or Secrets(os.environ)
                return patch_of_changes(store, self._from_top(changes), secrets)
        except GitError:  # the store is gone, and the run still has each patch by itself
            pass
        paths = (self._folder / name for name in self._patch_files())
        return b"".join(path.read_bytes() for path in paths if path.exists())

    def undo(self) -> Done:
        """Takes the changes back. Raises FilesUnchanged."""
        self._check_can_land("git apply --reverse")
        wanted = [*self._works, *self._applied_unmerged()]
        in_place = [*self._in_place, *wanted[len(self._works) :]]
        works, landed = _to_its_end(take_back(self._workspace, wanted, in_place))
        along = [work for work in works if work.change not in {w.change for w in wanted}]
        return Done(_nodes_of(wanted), _nodes_of(along), _files_of(landed))

    def apply(self) -> Done:
        """Puts the changes in place. Raises FilesUnchanged."""
        self._check_can_land("git apply")
        landed = _to_its_end(put_in_place(self._workspace, self._changes()))
        nodes = _nodes_of(self._works) + [change.node for change in self._unmerged()]
        return Done(nodes, [], _files_of(landed))

    def _from_top(self, changes: Sequence[str]) -> list[ChangeSet]:
        """Counts paths from the repository's top. In a subfolder, `git apply` skips any others."""
        stored = [load_change(self._workspace.store, change) for change in changes]
        if not (repository := Repository.find(self._workspace.root)):
            return stored
        return [
            ChangeSet({repository.from_top(path): edit for path, edit in change.edits.items()})
            for change in stored
        ]

    def _with_earlier_repairs(self, own: list[Work], before: list[Work]) -> list[Work]:
        """Adds the helpers' work on top of what the run reused, which its gates have judged.

        So it does with all earlier work that a review of this run rejected.
        """
        assert self._state.start
        flow, reused = self._state.start.flow, {w.change: w for w in own if w.is_reused}
        restored = (event for event in self._events if isinstance(event, ev.FilesRestored))
        rejected = {change for event in restored if event.rejected for change in event.changes}
        works: list[Work] = []
        for work in before:
            if work.change in reused:
                works.append(reused[work.change])
            elif work.change in rejected:
                works.append(work)
            elif works and work.origin and work.flow == flow and work.owner in self._state.nodes:
                works += [work] * (work.node != work.owner and self._stood_through(work))
        return works + [work for work in own if work not in works]

    def _stood_through(self, work: Work) -> bool:
        restored = (event for event in self._events if isinstance(event, ev.FilesRestored))
        return not any(work.change in event.changes for event in restored if event.taken_back)

    def _is_asked_for(self, node: str) -> bool:
        return not self._names or any(is_part_of(node, name) for name in self._names)

    def _changes(self) -> list[str]:
        unmerged = [event.change for event in self._unmerged() if event.change]
        return [*(work.change for work in self._works), *unmerged]

    def _unmerged(self) -> list[ev.FilesChanged]:
        """The work of named nodes that was set aside, as after a conflict or a failure."""
        nodes = self._state.nodes
        names = [name for name in self._names if name in nodes]
        for name in names:  # it grows, by the turns, items and nodes of a sub-flow that failed
            if nodes[name].info.expands in ("turns", "map", "flow"):
                names += (
                    part
                    for part, node in nodes.items()
                    if node.info.parent == name and node.status == "failed" and not node.info.origin
                )
        last = (nodes[name].change for name in dict.fromkeys(names))
        return [change for change in last if change and change.aside]

    def _applied_unmerged(self) -> list[Work]:
        """Such work that `apply` has brought in, of which no run has a record."""
        assert self._state.start
        log = read_undo_log(self._workspace.root)
        actions = {change: entry.action for entry in log for change in entry.changes}
        run, flow = self._folder.name, self._state.start.flow
        return [
            Work(
                run, flow, one.change, one.node, one.node, "", True, False, one.time, one.time, None
            )
            for one in self._unmerged()
            if one.change and actions.get(one.change) == "apply"
        ]

    def _patch_files(self) -> list[str]:
        changes = (event for event in self._events if isinstance(event, ev.FilesChanged))
        landed = [one for one in changes if not one.aside and self._is_asked_for(one.node)]
        return [change.patch for change in (*landed, *self._unmerged()) if change.patch]

    def _has_only_patches(self) -> list[str]:
        """The nodes whose work the first release stored, which kept no change sets."""
        return [
            name
            for name, node in self._state.nodes.items()
            if node.change and node.change.patch and self._is_asked_for(name)
            if not node.change.change and not any(work.node == name for work in self._works)
            if not node.change.aside or name in self._names
        ]

    def _check_can_land(self, by_hand: str) -> None:
        run = self._folder.name
        if is_running(self._folder):
            raise FlowError(f"run {run} is still going. Let it end, or cancel it.")
        if old := self._has_only_patches():
            raise FlowError(
                f'the work of "{old[0]}" was stored only as a patch, by an earlier dage-nb. '
                f"Use `dage diff {old[0]} --run {run} | {by_hand}`."
            )


def _nodes_of(works: Sequence[Work]) -> list[str]:
    return list(dict.fromkeys(work.node for work in works))


def _files_of(change: ChangeSet) -> list[str]:
    return [printable(name) for name in change.files]


def _to_its_end(work: Coroutine[Any, Any, _T]) -> _T:
    with ThreadPoolExecutor() as thread:  # a kernel's own thread has a loop already
        return thread.submit(asyncio.run, work).result()
