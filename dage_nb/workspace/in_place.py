"""Follows what changes in the workspace itself while a node works there."""

import re
from collections.abc import Sequence
from pathlib import Path

from dage_nb.workspace.changes import Change, change_between
from dage_nb.workspace.locks import git_lock, to_its_end
from dage_nb.workspace.repository import ABSENT, Difference, Repository
from dage_nb.workspace.snapshots import bring_in, included, left_out_of, snapshot, staged


class InPlace:
    """Blocks while it takes the first snapshot. With no repository, nothing is `tracked`."""

    def __init__(self, root: Path, repository: Repository | None, include: Sequence[str]) -> None:
        self.path, self.tracked = root, repository is not None
        self._repository, self._include = repository, include
        self.moved_head = False  # whether the node committed or switched branch, after `change`
        if repository:
            self._head = _head_of(repository)
            with git_lock(root), staged(repository, include) as index:
                self._before = repository.line("write-tree", index=index)
                self._unseen = left_out_of(repository, index)

    async def change(self) -> Change | None:
        return await to_its_end(self._change, self._repository) if self._repository else None

    async def undo(self) -> None:
        """Takes back what `change` found, and no later edit. Raises MergeConflict."""
        if repository := self._repository:
            await to_its_end(self._undo, repository)

    def _change(self, repository: Repository) -> Change | None:
        if not (repository.git_dir / "HEAD").exists():  # the node deleted it
            return None
        self.moved_head = _head_of(repository) != self._head
        with git_lock(self.path):
            after = snapshot(repository, self._include)
        differences = repository.differences(self._before, after) if after != self._before else []
        named = set(included(repository, self._include))
        others = [d for d in differences if d.path not in named and self._is_foreign(repository, d)]
        self._after = repository.without(after, others)
        return change_between(repository, self._before, self._after)

    def _is_foreign(self, repository: Repository, one: Difference) -> bool:
        """Whether it is not the node's doing, or only seems a change since an ignore rule moved."""
        path = repository.top / one.path
        if not one.path.startswith(repository.prefix) or _is_autosaved(path):
            return True
        if one.old.startswith(ABSENT):
            return not self._unseen.isdisjoint(map(str, (Path(one.path), *Path(one.path).parents)))
        return one.new.startswith(ABSENT) and path.is_file()

    def _undo(self, repository: Repository) -> None:
        with git_lock(self.path):
            bring_in(repository, self._after, self._before, self._include)


def _head_of(repository: Repository) -> bytes:
    if repository.private:
        return b""
    return repository.attempt("rev-parse", "HEAD", "--symbolic-full-name", "HEAD").stdout


def _is_autosaved(path: Path) -> bool:
    """Jupyter saves each open notebook every two minutes, and checkpoints one as it opens it."""
    if path.suffix != ".ipynb" or not path.is_file():
        return False
    checkpoint = path.parent / ".ipynb_checkpoints" / f"{path.stem}-checkpoint.ipynb"
    return checkpoint.exists() or bool(re.search(rb"%dage|dage_nb", path.read_bytes()))
