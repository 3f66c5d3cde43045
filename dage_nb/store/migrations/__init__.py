"""Converts, once, what an earlier release stored. Nothing else reads those formats."""

from pathlib import Path

from dage_nb.flow.problems import FlowError
from dage_nb.store.runs import run_folders
from dage_nb.workspace.names import LEDGER


def migrate(workspace: Path) -> None:
    """Brings `.dage/` up to date, which it is once it has a ledger. Raises FlowError."""
    state = workspace / ".dage"
    if not state.is_dir() or (state / LEDGER).exists():
        return
    from dage_nb.workspace.git import GitError

    try:
        if run_folders(workspace) or (state / "worktrees").is_dir():
            from dage_nb.store.migrations.ledger import build_ledger

            build_ledger(workspace)
        else:
            (state / LEDGER).touch()
    except (GitError, OSError) as error:
        message = f"{state} is from an earlier dage-nb, and can't be converted: {error}."
        raise FlowError(f"{message} Mend that, or move the folder away.") from None
