"""Joins a row of changes into as few as say the same."""

from collections import defaultdict
from collections.abc import Iterable

from dage_nb.changes.change_set import ChangeSet, Edit
from dage_nb.workspace.states import same_bytes


def layers_of(changes: Iterable[ChangeSet]) -> list[ChangeSet]:
    """The changes in order, where edits of a file that follow on each other have become one."""
    by_path: dict[str, list[Edit]] = defaultdict(list)
    for change in changes:
        for path, edit in change.edits.items():
            row = by_path[path]
            follows = row and same_bytes(row[-1].after, edit.before)
            row.append(Edit(row.pop().before, edit.after) if follows else edit)
    rows = {path: [e for e in row if e.before != e.after] for path, row in by_path.items()}
    depth = max(map(len, rows.values()), default=0)
    return [
        ChangeSet({path: row[level] for path, row in rows.items() if level < len(row)})
        for level in range(depth)
    ]
