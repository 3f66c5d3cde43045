"""Arranges a row of changes for one landing, without what the files hold already."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from dage_nb.changes.change_set import ChangeSet, Edit
from dage_nb.changes.presence import has_mode, is_exactly_there
from dage_nb.workspace.states import same_bytes

IsDone = Callable[[Path, Edit], bool]


def layers_of(changes: Iterable[ChangeSet]) -> list[ChangeSet]:
    """The same changes as few, in order: edits of a file that follow on each other become one."""
    return _layered({path: _joined(edits) for path, edits in _by_path(changes).items()})


def layers_to_land(root: Path, changes: Iterable[ChangeSet], is_done: IsDone) -> list[ChangeSet]:
    """Like `layers_of`, less each edit that the file has been through or that `is_done`."""
    left = {}
    for path, edits in _by_path(changes).items():
        file = root / path
        done = next(
            (n for n in range(len(edits), 0, -1) if is_exactly_there(file, edits[n - 1])), 0
        )
        if done and not all(has_mode(file, edit) for edit in _joined(edits[:done])):
            done = 0
        joined = _joined(edits[done:])
        while joined and is_done(file, joined[0]):
            del joined[0]
        left[path] = joined
    return _layered(left)


def _by_path(changes: Iterable[ChangeSet]) -> dict[str, list[Edit]]:
    edits = defaultdict(list)
    for change in changes:
        for path, edit in change.edits.items():
            edits[path].append(edit)
    return edits


def _joined(edits: list[Edit]) -> list[Edit]:
    joined: list[Edit] = []
    for edit in edits:
        if joined and same_bytes(joined[-1].after, edit.before):
            edit = Edit(joined.pop().before, edit.after)
        joined.append(edit)
    return [edit for edit in joined if edit.before != edit.after]


def _layered(edits: dict[str, list[Edit]]) -> list[ChangeSet]:
    depth = max(map(len, edits.values()), default=0)
    return [
        ChangeSet({path: row[level] for path, row in edits.items() if level < len(row)})
        for level in range(depth)
    ]
