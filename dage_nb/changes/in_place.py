"""Follows what changes in the workspace itself while a node works there."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dage_nb.changes.change_set import ChangeSet, Edit
from dage_nb.changes.checkout import Checkout
from dage_nb.workspace.git import GitError
from dage_nb.workspace.listing import ignored_paths, included
from dage_nb.workspace.repository import Repository
from dage_nb.workspace.states import FileState
from dage_nb.workspace.stillness import Stillness


class Start(NamedTuple):
    """The workspace as a node found it."""

    rules: Repository
    head: bytes
    states: dict[str, FileState]
    ignored: set[str]
    stillness: Stillness | None  # while it lasts, this is still how things are


def look_before(
    checkout: Checkout, rules: Repository, include: Sequence[str], *, to_share: bool
) -> Start:
    """Takes the first snapshot. `to_share` spends a little more, so later nodes may use it too."""
    with checkout.locked():
        began, head = checkout.store.now(), _head_of(rules)
        states, ignored = checkout.snapshot(rules, include).states, ignored_paths(rules)
        stillness = Stillness.of(rules, states, ignored, began) if to_share else None
    return Start(rules, head, states, ignored, stillness)


class InPlace:
    """Its methods block."""

    def __init__(self, checkout: Checkout, start: Start, include: Sequence[str]) -> None:
        self._checkout, self._include = checkout, include
        self._rules, self._head, self._before, self._unseen, self._stillness = start
        self.moved_head = False  # whether the node committed or switched branch, after `change`

    def change(self, task: str = "", *, by_agent: bool = False) -> ChangeSet:
        """What has changed so far. `task` is the node's text, which may name a notebook."""
        # A commit need not touch what stillness watches, and only an agent's is reported.
        if self._stillness and not by_agent and self._stillness.lasts():
            return ChangeSet()
        checkout, rules = self._checkout, self._rules
        if not rules.private and not (rules.git_dir / "HEAD").exists():  # the node deleted it
            rules = checkout.rules()
        self.moved_head = _head_of(rules) != self._head
        with checkout.locked():
            after = checkout.snapshot(rules, self._include, also=self._before).states
        change = ChangeSet.between(self._before, after)
        named = set(included(checkout.root, self._include))

        def is_its_own(path: str, edit: Edit) -> bool:
            if not edit.before and self._was_ignored(path) and path not in named:
                return False  # it only seems new, since an ignore rule has gone
            return (
                path in named
                or Path(path).name in task
                or not self._is_autosave(path, edit, by_agent)
            )

        return change.only(path for path, edit in change.edits.items() if is_its_own(path, edit))

    def _was_ignored(self, path: str) -> bool:
        return not self._unseen.isdisjoint(map(str, (Path(path), *Path(path).parents)))

    def _is_autosave(self, name: str, edit: Edit, by_agent: bool) -> bool:
        """Whether Jupyter wrote it, which checkpoints a notebook on opening and then autosaves."""
        path = self._checkout.root / name
        if path.suffix != ".ipynb" or not path.is_file():
            return False
        if re.search(rb"%dage|dage_nb", path.read_bytes()):
            return True
        if not (path.parent / ".ipynb_checkpoints" / f"{path.stem}-checkpoint.ipynb").exists():
            return False
        # The checkpoint stays once the notebook is closed, and agents edit notebooks too.
        return not by_agent or self._sources(edit.before) == self._sources(edit.after)

    def _sources(self, notebook: FileState | None) -> list[str] | None:
        try:
            cells = (
                json.loads(self._checkout.store.read(notebook.content))["cells"] if notebook else ()
            )
            return ["".join(cell["source"]) for cell in cells]
        except (GitError, ValueError, LookupError, TypeError):
            return None


def _head_of(repository: Repository) -> bytes:
    if repository.private:
        return b""
    return repository.attempt("rev-parse", "HEAD", "--symbolic-full-name", "HEAD").stdout
