"""Finds the view of any run: this kernel's own, another program's, or a stored one."""

import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from weakref import WeakValueDictionary

from dage_nb.cli.stored import run_label
from dage_nb.dashboard.widget import Dashboard
from dage_nb.engine import events as ev
from dage_nb.flow.problems import FlowError
from dage_nb.store.journal import is_running, read_events
from dage_nb.store.run_files import StoredFiles
from dage_nb.store.runs import JOURNAL, find_run, run_folders

_MOST_OFFERED = 50
_FOLLOW_SECONDS = 0.5

_views: WeakValueDictionary[Path, Dashboard] = WeakValueDictionary()  # by their runs' folders


class StoredRuns:
    """The runs of one workspace."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def stored_runs(self) -> list[tuple[str, str]]:
        folders = run_folders(self.root)[:_MOST_OFFERED]
        return [(folder.name, _label(folder)) for folder in folders]

    def files(self, run_id: str) -> StoredFiles:
        from dage_nb.store.undoable_files import UndoableFiles  # loading the extension is quicker

        return UndoableFiles(self.root, run_id)

    def view(self, run_id: str) -> Dashboard:
        """The run's own dashboard, with its buttons, for as long as this kernel has that."""
        folder = self._folder(find_run(self.root, run_id).name)
        if view := _views.get(folder):
            return view
        events = read_events(folder)
        view = self.view_of_events(events)
        if isinstance(events[-1], ev.RunEnded):
            view.finish()
        else:
            _views[folder] = view
            arguments = (folder, view, len(events))
            threading.Thread(
                target=_follow, args=arguments, name="dage-follow", daemon=True
            ).start()
        return view

    def view_of_events(self, events: Iterable[ev.AnyEvent]) -> Dashboard:
        view = Dashboard(self)
        for event in events:
            view(event)
        return view

    def assign(self, view: Dashboard, run_id: str) -> None:
        """From now on the view shows this run, and no longer an earlier one."""
        for folder in [folder for folder, other in _views.items() if other is view]:
            del _views[folder]
        _views[self._folder(run_id)] = view

    def _folder(self, run_id: str) -> Path:
        return self.root.resolve() / ".dage/runs" / run_id


def _follow(folder: Path, view: Dashboard, seen: int) -> None:
    """Reads the journal of a run that another process writes, until the run ends."""
    size = 0
    with suppress(OSError, FlowError):
        while True:
            time.sleep(_FOLLOW_SECONDS)
            if size == (size := (folder / JOURNAL).stat().st_size) and is_running(folder):
                continue
            events = read_events(folder)
            for event in events[seen:]:
                view(event)
            if isinstance(events[-1], ev.RunEnded):
                return
            seen = len(events)
    view(ev.RunEnded("interrupted", reason="its journal can no longer be read"))


def _label(folder: Path) -> str:
    """Every dashboard asks for these, and each costs the reading of a whole journal."""
    has_ended = (folder / "results.json").exists()
    return (
        _lasting_label(folder, (folder / JOURNAL).stat().st_size)
        if has_ended
        else run_label(folder)
    )


@lru_cache(maxsize=2 * _MOST_OFFERED)
def _lasting_label(folder: Path, _journal_size: int) -> str:
    return run_label(folder)
