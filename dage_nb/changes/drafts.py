"""Turns stored files into the user's git objects, through their filters and line-end rules.

The objects are drafts in a folder of ours until `publish`, so that nothing enters the user's
`.git` but what a commit holds.
"""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from dage_nb.changes.change_set import Edit
from dage_nb.changes.merging import merge_files
from dage_nb.workspace.git import listing_of, names_in
from dage_nb.workspace.repository import Repository
from dage_nb.workspace.snapshots import copy_unstored
from dage_nb.workspace.states import FileState
from dage_nb.workspace.store import Store

_INDEXED = re.compile(r"mtime: ([0-9]+):([0-9]+)\n.*size: ([0-9]+)", re.DOTALL)


@contextlib.contextmanager
def drafting(user: Repository, store: Store, commit: str | None) -> Iterator["Draft"]:
    with store.scratch() as scratch:
        yield Draft(user, store, commit, scratch)


class Draft:
    """A tree in the making, which begins as a commit's. Paths count from the repository's top."""

    def __init__(self, user: Repository, store: Store, commit: str | None, scratch: Path) -> None:
        self._user, self._store, self._scratch, self._start = user, store, scratch, commit
        self.index = scratch / "index"
        self.repository = replace(user, objects=scratch / "objects")
        (scratch / "objects" / "info").mkdir(parents=True)
        theirs = user.git("rev-parse", "--path-format=absolute", "--git-path", "objects")
        (scratch / "objects" / "info" / "alternates").write_bytes(theirs)
        self.repository.git("read-tree", commit or "--empty", index=self.index)
        self.entries = self.repository.entries(self.index)  # "MODE ID" for each path
        self._has_modes = user.attempt("config", "--bool", "core.fileMode").stdout != b"false\n"

    def update(self, entries: Mapping[str, str | None]) -> None:
        self.repository.set_entries(entries, self.index)
        self.reread()

    def reread(self) -> None:
        self.entries = self.repository.entries(self.index)

    def tree(self) -> str:
        return self.repository.line("write-tree", index=self.index)

    def cleaned(self, states: Mapping[str, FileState | None]) -> dict[str, str]:
        """The id that `git add` would give each file. One whose bytes are lost is left out."""
        site, top = Path(tempfile.mkdtemp(dir=self._scratch)), self._user.top
        present = {path: state for path, state in states.items() if state}
        stored = {path: state for path, state in present.items() if state.is_stored}
        self._store.copy_out([(site / path, state) for path, state in stored.items()])
        ids, ready = {}, [*stored]
        for path in present.keys() - stored.keys():
            if indexed := self._as_indexed(path, present[path]):
                ids[path] = indexed
            elif copy_unstored(top / path, site / path, present[path]):
                ready.append(path)
        # A filter runs in the user's tree, where its program and its keys are.
        filtered = self._filtered([path for path in ready if not present[path].is_link])
        ids |= {path: self._clean_file(path, site / path) for path in filtered}
        if plain := [path for path in ready if path not in filtered]:
            for rules in {up / ".gitattributes" for path in plain for up in Path(path).parents}:
                if (top / rules).is_file() and not os.path.lexists(site / rules):
                    shutil.copyfile(top / rules, site / rules)
            there = replace(self.repository, top=site)
            with there.scratch_index(self.index) as index:
                flags = ("--add", "--replace", "-z", "--stdin")
                there.git("update-index", *flags, stdin=listing_of(plain), index=index)
                added = there.entries(index)
            ids |= {path: added[path].split()[1] for path in plain if path in added}
        return ids

    def mode_after(self, edit: Edit, entry: str | None) -> str:
        """Git's mode for the edited file, which has this entry so far."""
        before, after = edit
        assert after
        kept = entry.split()[0] if entry else "100644"
        if after.is_link or (self._has_modes and not (entry and before)):
            return after.git_mode
        is_changed = self._has_modes and before and before.git_mode != after.git_mode
        return after.git_mode if is_changed or kept == "120000" else kept

    def merged(self, path: str, base: str, ours: str, theirs: str) -> str | None:
        """The id of a three-way merge. It is made of the checked-out forms, which are readable."""
        if ours in (base, theirs) or base == theirs:
            return theirs if ours == base else ours
        site = Path(tempfile.mkdtemp(dir=self._scratch))
        sides = [site / name for name in ("ours", "base", "theirs")]
        for side, blob in zip(sides, (ours, base, theirs), strict=True):
            side.write_bytes(self.repository.git("cat-file", "--filters", f"--path={path}", blob))
        if (text := merge_files(self._store, sides)) is None:
            return None
        sides[0].write_bytes(text)
        return self._clean_file(path, sides[0])

    def publish(self, objects: Iterable[str]) -> None:
        """Moves these commits and blobs, with all that they need, into the user's repository."""
        wanted = "".join(f"{one}\n" for one in objects) + f"^{self._start}\n" * bool(self._start)
        flags = ("--revs", "--local", "--quiet", "--window=0", self._scratch / "draft")
        name = self.repository.line("pack-objects", *flags, stdin=wanted.encode())
        with (self._scratch / f"draft-{name}.pack").open("rb") as pack:
            self._user.git("unpack-objects", "-q", stdin=pack)

    def _filtered(self, paths: list[str]) -> set[str]:
        asked = listing_of(paths)
        words = names_in(self.repository.git("check-attr", "-z", "--stdin", "filter", stdin=asked))
        pairs = zip(words[::3], words[2::3], strict=False)
        return {path for path, value in pairs if value not in ("unspecified", "unset")}

    def _clean_file(self, path: str, file: Path) -> str:
        return self.repository.line("hash-object", "-w", f"--path={path}", "--", file)

    def _as_indexed(self, path: str, state: FileState) -> str | None:
        """The id of a file that we know by size and time, if the user's index knows it by them."""
        said = self._user.line("ls-files", "--stage", "--debug", "--", f":(literal){path}")
        if found := _INDEXED.search(said):
            seconds, nanoseconds, size = map(int, found.groups())
            if FileState.by_time(state.mode, size, seconds * 10**9 + nanoseconds) == state:
                return said.split()[1]
        return None
