"""A change set: for each path, the file's exact bytes and mode before and after."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import msgspec

from dage_nb.workspace.states import FileState
from dage_nb.workspace.store import Store, decode_list, list_id

FORMAT, VERSION = "dage-change", 1


class Edit(NamedTuple):
    """What happened to one path. None stands for no file."""

    before: FileState | None
    after: FileState | None

    @property
    def changed_bits(self) -> int:
        """The permissions that it turned on or off."""
        before, after = self
        is_same_kind = before and after and before.is_link == after.is_link
        return before.mode ^ after.mode if before and after and is_same_kind else 0

    def has_mode(self, now: FileState) -> bool:
        """Whether the permissions that it changed are as it left them."""
        return not self.after or not (now.mode ^ self.after.mode) & self.changed_bits


@dataclass(frozen=True)
class ChangeSet:
    """Paths are relative to the workspace, and begin with `../` elsewhere in its repository."""

    edits: Mapping[str, Edit] = field(default_factory=dict)

    @classmethod
    def between(cls, old: Mapping[str, FileState], new: Mapping[str, FileState]) -> "ChangeSet":
        known = old.get
        edits = {path: Edit(known(path), now) for path, now in new.items() if known(path) != now}
        return cls(edits | {path: Edit(old[path], None) for path in old.keys() - new.keys()})

    def __bool__(self) -> bool:
        return bool(self.edits)

    @cached_property
    def files(self) -> tuple[str, ...]:
        return tuple(sorted(self.edits))

    @cached_property
    def id(self) -> str:
        return list_id(_encoded(self))

    def reversed(self) -> "ChangeSet":
        return ChangeSet({path: Edit(new, old) for path, (old, new) in self.edits.items()})

    def then(self, later: "ChangeSet") -> "ChangeSet":
        """Both as one change, from where this one began to where the later one ended."""
        edits = dict(self.edits)
        for path, edit in later.edits.items():
            edits[path] = Edit(edits.get(path, edit).before, edit.after)
        return ChangeSet({path: edit for path, edit in edits.items() if edit.before != edit.after})

    def without(self, paths: Iterable[str]) -> "ChangeSet":
        unwanted = set(paths)
        return self.only(self.edits.keys() - unwanted) if unwanted else self

    def only(self, paths: Iterable[str]) -> "ChangeSet":
        return ChangeSet({path: self.edits[path] for path in paths if path in self.edits})


def save_change(store: Store, change: ChangeSet) -> str:
    store.open()
    return store.add_list(_encoded(change))


def load_change(store: Store, change_id: str) -> ChangeSet:
    """Raises NotStored."""
    edits = decode_list(store.read_list(change_id), FORMAT, VERSION)["edits"]
    return ChangeSet(dict(zip(edits, msgspec.convert([*edits.values()], list[Edit]), strict=True)))


def _encoded(change: ChangeSet) -> bytes:
    # Unlike msgspec, `json` can hold a name that isn't UTF-8.
    edits = {path: msgspec.to_builtins(change.edits[path]) for path in change.files}
    return json.dumps({"format": FORMAT, "version": VERSION, "edits": edits}).encode()
