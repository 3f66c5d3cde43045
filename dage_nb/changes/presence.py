"""Tells what has become of an edit, in a file that may have been edited again since.

Text is compared by its lines, whatever their ends and wherever they have moved. Any other file
holds an edit only while it has just the bytes that the edit left.
"""

import contextlib
import os
from collections import Counter
from functools import lru_cache
from pathlib import Path

from dage_nb.changes.change_set import Edit
from dage_nb.changes.merging import merge_files
from dage_nb.workspace.repository import Repository
from dage_nb.workspace.states import FileState, holds
from dage_nb.workspace.store import Store

LARGEST_TEXT_BYTES = 4 << 20
Lines = Counter[bytes]


def is_exactly_there(file: Path, edit: Edit) -> bool:
    """Whether the file has the bytes that the edit left, and the permissions that it set."""
    return holds(file, edit.after) and has_mode(file, edit)


def has_mode(file: Path, edit: Edit) -> bool:
    if not edit.changed_bits or not os.path.lexists(file):
        return True
    return edit.has_mode(FileState("", file.lstat().st_mode, 0))


def is_there(store: Store, file: Path, edit: Edit) -> bool:
    """Whether the file holds all of the edit, perhaps beside others."""
    if is_exactly_there(file, edit):
        return True
    return has_mode(file, edit) and is_in(store, _text_at(file), edit)


def is_in(store: Store, text: bytes | None, edit: Edit) -> bool:
    """Whether the text has each line that the edit added, and none that it removed."""
    before, after = (_lines_of(store, side) for side in edit)
    if text is None or before is None or after is None or not edit.after or before == after:
        return False
    return not _lost(before, after, Counter(text.splitlines()))


def is_reverted(store: Store, file: Path, edit: Edit, repository: Repository | None) -> bool:
    """Whether the file is as it would be without the edit, whatever else has been done to it."""
    if holds(file, edit.before):
        return True
    before, after = (_lines_of(store, side) for side in edit)
    text = _text_at(file)
    if not edit.before or text is None or before is None or after is None:
        return False
    now = Counter(text.splitlines())
    if any(now[line] > before[line] for line in after - before):
        return False
    if removed := before - after:
        if all(now[line] >= before[line] for line in removed):
            return True
    elif before != after and now == before:
        return True
    return _adds_nothing_back(store, file, edit) or _is_filtered_form(store, file, edit, repository)


def destroys(store: Store, file: Path, work: Edit, later: Edit) -> bool:
    """Whether the later edit took away something of the work that the file still lacks."""
    before, after, earlier, left = (_lines_of(store, side) for side in (*work, *later))
    text = _text_at(file) if os.path.lexists(file) else b""
    if text is None or before is None or after is None or earlier is None or left is None:
        return True
    by_it = _lost(before, after, left) - _lost(before, after, earlier)
    return bool(by_it & _lost(before, after, Counter(text.splitlines())))


def _lost(before: Lines, after: Lines, now: Lines) -> set[bytes]:
    """The lines that an edit added and that are gone, or removed and that are back."""
    gone = {line for line in after - before if now[line] < after[line]}
    return gone | {line for line in before - after if now[line] > after[line]}


def _adds_nothing_back(store: Store, file: Path, edit: Edit) -> bool:
    """Whether taking the edit back, by three-way merge, would leave the file as it is."""
    if not edit.before or not edit.after:
        return False
    with store.scratch() as scratch:
        store.copy_out([(scratch / "after", edit.after), (scratch / "before", edit.before)])
        return merge_files(store, [file, scratch / "after", scratch / "before"]) == _text_at(file)


def _is_filtered_form(store: Store, file: Path, edit: Edit, repository: Repository | None) -> bool:
    """Whether git takes the file for what the edit began with, as after `git checkout`."""
    if not repository or not edit.before:
        return False
    if repository.line("check-attr", "filter", "--", file).endswith(": lfs"):
        return False  # it gives back the same bytes, and asking it would store them in .git
    ids = {
        repository.attempt("hash-object", "--stdin", f"--path={file}", stdin=data).stdout
        for data in (store.read(edit.before.content), _text_at(file) or b"")
    }
    return len(ids) == 1 and all(ids)


@lru_cache(maxsize=16)
def _lines_of(store: Store, state: FileState | None) -> Lines | None:
    """None for what is no text. No file counts as an empty one."""
    if state and (state.is_link or not state.is_stored or state.size > LARGEST_TEXT_BYTES):
        return None
    data = store.read(state.content) if state else b""
    return None if b"\0" in data else Counter(data.splitlines())


def _text_at(file: Path) -> bytes | None:
    with contextlib.suppress(OSError):
        if file.is_file() and not file.is_symlink() and file.stat().st_size <= LARGEST_TEXT_BYTES:
            return None if b"\0" in (data := file.read_bytes()) else data
    return None
