"""Removes stored runs, and tells what the others still need."""

import contextlib
import shutil
from collections.abc import Container
from pathlib import Path

from dage_nb.store.journal import is_running
from dage_nb.store.runs import run_folders, stored_ids


def prune_runs(workspace: Path, keep: int, spared: Container[str] = ()) -> list[str]:
    """Removes all but the newest `keep`, the `spared` and the running. Returns their ids."""
    removed = []
    for folder in run_folders(workspace)[keep:]:
        with contextlib.suppress(FileNotFoundError):  # another process is pruning too
            if folder.name not in spared and not is_running(folder):
                shutil.rmtree(folder)
                removed.append(folder.name)
    if not run_folders(workspace):
        (workspace / ".dage" / "latest").unlink(missing_ok=True)
        shutil.rmtree(workspace / ".dage" / "snapshots", ignore_errors=True)
    return removed


def runs_in_use(workspace: Path, *, to_share: bool = False) -> set[str]:
    """Each flow's latest run, and the one that holds each paid node's last success.

    These differ where the latest ended early, or had only some of the nodes or items. Sharing it
    also takes the runs that gave the answers which it reused.
    """
    from dage_nb.store.index import open_index

    with contextlib.closing(open_index(workspace)) as index:
        latest = "SELECT max(run) FROM runs WHERE flow IS NOT NULL GROUP BY flow"
        paid = "SELECT max(run) FROM samples WHERE is_paid GROUP BY flow, name"
        runs = {run for (run,) in index.execute(f"{latest} UNION {paid}")}
        reused = index.execute(f"SELECT sample FROM samples WHERE is_paid AND run IN ({latest})")
        return runs | {sample.partition(" ")[0] for (sample,) in reused if to_share}


def paid_results(workspace: Path) -> dict[str, float | None]:
    """The cost of each stored answer of a model or an agent, where that is known."""
    from dage_nb.store.index import open_index

    with contextlib.closing(open_index(workspace)) as index:
        return dict(index.execute("SELECT sample, cost_usd FROM samples WHERE is_paid"))


def still_needed(workspace: Path, own: Path | None = None) -> dict[str, list[str]] | None:
    """Each stored run's ids in the store. None while any run but our own is under way."""
    folders = run_folders(workspace)
    with contextlib.suppress(FileNotFoundError):  # another process is pruning
        if not any(is_running(folder) for folder in folders if folder != own):
            return {folder.name: stored_ids(folder) for folder in folders}
    return None
