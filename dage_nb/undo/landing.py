"""Takes stored changes back, or puts them in place, in one landing: all of them or none."""

import os
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from dage_nb.changes.change_set import ChangeSet, Edit, load_change
from dage_nb.changes.presence import is_reverted, is_there
from dage_nb.changes.workspace import Workspace
from dage_nb.flow.phrases import listed
from dage_nb.flow.problems import FlowError
from dage_nb.store.history import Work
from dage_nb.store.undo_log import Action, log_action
from dage_nb.undo.layers import layers_to_land
from dage_nb.workspace.git import GitError, MergeConflict
from dage_nb.workspace.repository import Repository
from dage_nb.workspace.states import printable

Narrowing = Callable[[Work, ChangeSet], ChangeSet]  # gives the part of a change that is to go


class FilesUnchanged(FlowError):
    """A change could not be taken back or put in place, and no file was touched."""


class EditsInTheWay(FilesUnchanged):
    """Someone has since edited the same lines of the `edited` files, or removed the `gone` ones."""

    def __init__(self, root: Path, files: Sequence[str]) -> None:
        self.edited = [printable(name) for name in files if os.path.lexists(root / name)]
        self.gone = [printable(name) for name in files if not os.path.lexists(root / name)]
        causes = (
            (self.edited, "the same lines have been edited since"),
            (self.gone, "moved or deleted since"),
        )
        said = "; ".join(f"{listed(names, 20)}: {cause}" for names, cause in causes if names)
        what = "that" if self.gone else "those lines"
        super().__init__(f"{said}, so no file was changed. Put {what} back, and try again.")


class TakenBack(NamedTuple):
    works: list[Work]  # those that were asked for, and those that had to go with them
    landed: ChangeSet  # what that did to the files


async def take_back(
    workspace: Workspace,
    wanted: Sequence[Work],
    in_place: Sequence[Work],
    action: Action = "undo",
    narrow: Narrowing = lambda _, change: change,
) -> TakenBack:
    """Takes `wanted` back, with each later one of `in_place` that changed the same lines.

    Both are in the order that they landed. Raises FilesUnchanged.
    """
    store, asked = workspace.store, {work.change for work in wanted}
    standing = {work.change for work in in_place}
    order = [*(work for work in wanted if work.change not in standing), *in_place]
    first = next((i for i, work in enumerate(order) if work.change in asked), len(order))
    repository = await workspace.call(Repository.find, workspace.root)
    change_of = cache(lambda work: narrow(work, load_change(store, work.change)))

    def reversal(chosen: set[str]) -> list[ChangeSet]:
        return layers_to_land(
            workspace.root,
            (change_of(work).reversed() for work in reversed(order) if work.change in chosen),
            lambda file, edit: (
                edit.changed_bits == 0
                and is_reverted(store, file, Edit(edit.after, edit.before), repository)
            ),
        )

    async def conflicts(chosen: set[str]) -> tuple[str, ...]:
        try:
            await workspace.preview(*await workspace.call(reversal, chosen))
        except MergeConflict as conflict:
            return conflict.files
        return ()

    try:
        chosen = set(asked)
        while files := await conflicts(chosen):
            later = (work for work in order[first:] if work.change not in chosen)
            if not (more := {work.change for work in later if change_of(work).only(files)}):
                raise EditsInTheWay(workspace.root, files)
            chosen |= more
        for work in order[first:]:  # of those that share a file, only some share its lines
            if work.change in chosen - asked and not await conflicts(chosen - {work.change}):
                chosen.remove(work.change)
        works = [work for work in order if work.change in chosen]
        layers = await workspace.call(reversal, chosen)
    except GitError as error:
        raise FilesUnchanged(f"{error}, so no file was changed.") from None
    return TakenBack(works, await _land(workspace, layers, action, [w.change for w in works]))


async def put_in_place(workspace: Workspace, changes: Sequence[str]) -> ChangeSet:
    """Lands the changes of these ids, and returns what that did. Raises FilesUnchanged."""
    store = workspace.store
    try:
        stored = [load_change(store, change) for change in changes]
        layers = await workspace.call(
            layers_to_land, workspace.root, stored, partial(is_there, store)
        )
    except GitError as error:
        raise FilesUnchanged(f"{error}, so no file was changed.") from None
    return await _land(workspace, layers, "apply", changes)


async def _land(
    workspace: Workspace, layers: list[ChangeSet], action: Action, changes: Sequence[str]
) -> ChangeSet:
    try:
        landed = await workspace.land(*layers) if layers else ChangeSet()
    except MergeConflict as conflict:
        raise EditsInTheWay(workspace.root, conflict.files) from None
    except (GitError, OSError) as error:
        raise FilesUnchanged(f"{error}, so no file was changed.") from None
    if changes:
        log_action(workspace.root, action, changes)
    return landed
