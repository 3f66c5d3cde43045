"""Follows what changes in the workspace itself while a node works there."""

from collections.abc import Sequence
from pathlib import Path

from dage_nb.workspace.changes import Change, change_between
from dage_nb.workspace.locks import git_lock, to_its_end
from dage_nb.workspace.repository import Repository
from dage_nb.workspace.snapshots import bring_in, snapshot


class InPlace:
    """Blocks while it takes the first snapshot. With no repository, nothing is `tracked`."""

    def __init__(self, root: Path, repository: Repository | None, include: Sequence[str]) -> None:
        self.path, self.tracked = root, repository is not None
        self._repository, self._include = repository, include
        self.moved_head = False  # whether the node committed or switched branch, after `change`
        if repository:
            self._head, self._before = _head_of(repository), self._snapshot(repository)

    async def change(self) -> Change | None:
        return await to_its_end(self._change, self._repository) if self._repository else None

    async def undo(self) -> None:
        """Takes back what `change` found, and no later edit. Raises MergeConflict."""
        if repository := self._repository:
            await to_its_end(self._undo, repository)

    def _snapshot(self, repository: Repository) -> str:
        with git_lock(self.path):
            return snapshot(repository, self._include)

    def _change(self, repository: Repository) -> Change | None:
        if not (repository.git_dir / "HEAD").exists():  # the node deleted it
            return None
        self.moved_head = _head_of(repository) != self._head
        after = self._snapshot(repository)
        differences = repository.differences(self._before, after) if after != self._before else []
        autosaved = [one for one in differences if _is_flow_notebook(repository.top / one.path)]
        self._after = repository.without(after, autosaved)
        return change_between(repository, self._before, self._after)

    def _undo(self, repository: Repository) -> None:
        with git_lock(self.path):
            bring_in(repository, self._after, self._before, self._include)


def _head_of(repository: Repository) -> bytes:
    if repository.private:
        return b""
    return repository.attempt("rev-parse", "HEAD", "--symbolic-full-name", "HEAD").stdout


def _is_flow_notebook(path: Path) -> bool:
    """Jupyter saves the notebook that drives the run every two minutes."""
    if path.suffix != ".ipynb" or not path.is_file():
        return False
    content = path.read_bytes()
    return b"%dage" in content or b"dage_nb" in content
