"""Removes stored runs, and tells what the others still need."""

import contextlib
import shutil
from pathlib import Path

from dage_nb.store.journal import is_running
from dage_nb.store.runs import run_folders, stored_ids


def prune_runs(workspace: Path, keep: int) -> list[str]:
    """Removes all but the newest `keep`, and never one that is running. Returns their ids."""
    removed = []
    for folder in run_folders(workspace)[keep:]:
        with contextlib.suppress(FileNotFoundError):  # another process is pruning too
            if not is_running(folder):
                shutil.rmtree(folder)
                removed.append(folder.name)
    if not run_folders(workspace):
        (workspace / ".dage" / "latest").unlink(missing_ok=True)
        shutil.rmtree(workspace / ".dage" / "snapshots", ignore_errors=True)
    return removed


def still_needed(workspace: Path, own: Path | None = None) -> dict[str, list[str]] | None:
    """Each stored run's ids in the store. None while any run but our own is under way."""
    folders = run_folders(workspace)
    with contextlib.suppress(FileNotFoundError):  # another process is pruning
        if not any(is_running(folder) for folder in folders if folder != own):
            return {folder.name: stored_ids(folder) for folder in folders}
    return None
