"""Removes stored runs."""

import contextlib
import shutil
from pathlib import Path

from dage_nb.store.journal import is_running
from dage_nb.store.runs import run_folders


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
