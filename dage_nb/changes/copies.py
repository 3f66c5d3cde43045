"""Worktrees under `.dage/worktrees/`: claiming one, readying it, and what becomes of its work.

Beside each lies NAME.claim. It marks the worktree as ours, is locked while a run uses it, and
until the run lets go says whose work it holds, so that a killed run's work is found. NAME.files
lists the files that the work started from, or that an idle worktree has.

Outside git a worktree is a plain copy, and its work can't be put on a branch.
"""

import fcntl
import itertools
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

import msgspec

from dage_nb.changes.change_set import ChangeSet
from dage_nb.changes.checkout import Checkout
from dage_nb.changes.commits import commit_aside, new_branch
from dage_nb.changes.first_release import commit_left_work
from dage_nb.changes.landing import land
from dage_nb.flow.child_names import any_item_or_try
from dage_nb.flow.phrases import listed
from dage_nb.workspace import registration
from dage_nb.workspace.git import GitError
from dage_nb.workspace.listing import counted_files, ignored_paths, included, tracked_files
from dage_nb.workspace.locks import state_folder, try_lock
from dage_nb.workspace.mirroring import is_within, link, matching_paths, mirror
from dage_nb.workspace.repository import Repository
from dage_nb.workspace.snapshots import (
    ANY_SIZE,
    Snapshot,
    read_stamped,
    take_snapshot,
    write_stamped,
)
from dage_nb.workspace.states import LARGEST_STORED_BYTES, FileState, printable


class _Claim(msgspec.Struct):
    node: str
    head: str | None  # the user's
    include: Sequence[str]
    links: Sequence[str]
    proof: str = ""  # from the workspace, the file that exists once the work has landed
    version: int = 1


class Worktree:
    """Its methods block."""

    _note: _Claim
    start: Snapshot

    def __init__(self, checkout: Checkout, user: Repository, folder: Path, claim: TextIO) -> None:
        self._checkout, self._store, self._user = checkout, checkout.store, user
        self._folder, self._claim = folder, claim
        self._files = folder.with_name(f"{folder.name}.files")
        self.path = folder / user.prefix
        self.landed: ChangeSet | None = None  # what landing did to the user's files
        self._own: Repository | None = None
        self._end: Snapshot | None = None
        self._branch: str | None = None
        self._handle: int | None = None  # on the folder, once it is ready
        self._is_at_risk = False  # saving its work has failed, as on a full disk

    @classmethod
    def claim(cls, checkout: Checkout, name: str) -> "Worktree":
        """The first of NAME, NAME-2 and so on that is ours or new, and isn't busy."""
        stem = branch_name(any_item_or_try(name))  # a map's items take turns
        user, home = checkout.rules(), state_folder(checkout.root) / "worktrees"
        home.mkdir(exist_ok=True)
        candidates = (cls.take(checkout, user, home / candidate) for candidate in _numbered(stem))
        return next(filter(None, candidates))

    @classmethod
    def take(cls, checkout: Checkout, user: Repository, folder: Path) -> "Worktree | None":
        marker = folder.with_name(f"{folder.name}.claim")
        if os.path.lexists(folder) and not marker.exists():
            return None
        claim = marker.open("a+")
        if try_lock(claim):
            return cls(checkout, user, folder, claim)
        claim.close()
        return None

    def ready(self, node: str, include: Sequence[str], links: Sequence[str]) -> None:
        """Makes it look like the user's tree: the same HEAD, and the same bytes in each file."""
        checkout, user = self._checkout, self._user
        own = None if user.private else registration.registered(user, self._folder)
        with checkout.locked():
            self._save_left_work()
            head = None if user.private else user.head()
            states = checkout.snapshot(user, include, whole=True).states
            if not user.private:
                base = head or user.commit(user.tree_of(None), None, "dage: no commit yet")
                is_usable = own and self._folder.is_dir()
                self._own = own if is_usable else registration.register(user, self._folder, base)
        self._folder.mkdir(exist_ok=True)
        huge = self._too_large_to_copy(states)
        wanted = {name: states[name] for name in states.keys() - huge} if huge else states
        known = read_stamped(self._files) or Snapshot()
        self.start = mirror(self._store, user, self._folder, wanted, known)
        if self._own:
            registration.reset(self._own, user, base)
        self._note = _Claim(node, head, include, self._link(links, huge))
        self._handle = os.open(self._folder, os.O_RDONLY)
        self._record_start()

    def restart(self) -> None:
        """Takes the files as they now are for the start, so that a setup's are not the work."""
        self.start = self._snapshot()
        self._record_start()

    def change(self) -> ChangeSet:
        """Its work, whatever the agent did to git's index or branch. Ask once that has ended."""
        self._end = self._end or self._snapshot()
        return ChangeSet.between(self.start.states, self._end.states)

    def land(self, proof: Path | None = None) -> ChangeSet:
        """Merges the work into the user's files. Raises GitError, such as MergeConflict."""
        checkout, change = self._checkout, self.change()

        def others() -> ChangeSet:
            now = checkout.snapshot(self._user, self._note.include, whole=True)
            return ChangeSet.between(self.start.states, now.states)

        if proof:
            self._note.proof = os.path.relpath(proof, checkout.root)
            self._write_note(self._note)
        with checkout.locked():
            self.landed = land(self._store, checkout.root, [change], proof=proof, others=others)
        self._write_note(None)
        return self.landed

    def keep(self) -> str | None:
        """Puts the work on a new branch, and returns its name. None if there is nothing to keep."""
        if self._branch or self.landed is not None or self._user.private:
            return self._branch
        if change := self.change():
            user, node = self._user, self._note.node
            if any(Path(path).name == ".gitattributes" for path in change.files):
                user = replace(user, top=self._folder)  # the work's own rules hold for it
            self._is_at_risk = True
            commit = commit_aside(user, self._store, self._note.head, change, node)
            self._branch = new_branch(user, commit, _numbered(branch_name(node)))
            self._is_at_risk = False
        return self._branch

    def hold(self) -> None:
        """Leaves work that a fault has kept from being saved for the next use to save."""
        self._is_at_risk = self.landed is None and not self._branch and not self._was_deleted()

    def release(self) -> None:
        with self._claim:
            try:
                if self._handle is not None:
                    os.close(self._handle)
                    if self._own:
                        registration.detach(self._own)
                    if not self._is_at_risk:  # or its next use must try again
                        self._write_note(None)
                        if self._end and self._folder.is_dir():
                            write_stamped(self._store, self._files, self._end)
            except OSError:  # the list only saves time, and a full disk must not fail landed work
                pass
            finally:
                fcntl.flock(self._claim, fcntl.LOCK_UN)

    def remove(self) -> None:
        with self._claim, self._checkout.locked():
            self._save_left_work()
            shutil.rmtree(self._folder, ignore_errors=True)
            if not self._user.private:
                registration.unregister(self._user, self._folder)
            self._files.unlink(missing_ok=True)
            os.unlink(self._claim.name)

    def _too_large_to_copy(self, states: dict[str, FileState]) -> set[str]:
        huge = {name for name, state in states.items() if state.size > LARGEST_STORED_BYTES}
        return huge - tracked_files(self._user) if huge else huge

    def _link(self, patterns: Sequence[str], huge: set[str]) -> list[str]:
        root, tell = self._checkout.root, self._checkout.notices.append
        paths = []
        for pattern in patterns:
            paths += (found := matching_paths(root, pattern))
            if not found:
                tell(f'worktree_links: nothing in {root} matches "{pattern}".')
        if self._user.private:  # it stands in for the workspace itself, so it lacks nothing
            ours = (".dage", ".git", "__pycache__", ".ipynb_checkpoints")
            paths += sorted(p for p in ignored_paths(self._user) | huge if Path(p).name not in ours)
        links = list(link(root, self.path, paths))
        if lacking := sorted(printable(name) for name in huge if not is_within(name, set(links))):
            limit = f"untracked files over {LARGEST_STORED_BYTES >> 20} MB aren't copied"
            tell(f"worktrees lack {listed(lacking)}: {limit}. `worktree_links` shares them.")
        return links

    def _record_start(self) -> None:
        write_stamped(self._store, self._files, self.start)
        self._write_note(self._note)

    def _write_note(self, note: _Claim | None) -> None:
        self._claim.truncate(0)
        self._claim.write(json.dumps(msgspec.structs.asdict(note)) if note else "")
        self._claim.flush()

    def _save_left_work(self) -> None:
        """Puts on a branch the work that an earlier run was killed in, or could not store."""
        self._claim.seek(0)
        if (left := self._claim.read()) and self._folder.is_dir() and not self._user.private:
            try:
                where = (branch := self._keep_left(json.loads(left))) and f"on the branch {branch}"
            except (GitError, OSError, ValueError, TypeError) as error:
                home = self._folder.parents[1]
                aside = self._folder.replace(tempfile.mkdtemp(prefix="unsaved-", dir=home))
                where = f"in {aside}, since it could not be put on a branch ({error})"
            if where:
                message = f"the work that an earlier run left in the worktree {self._folder.name}"
                self._checkout.notices.append(f"{message} is {where}.")
        self._branch, self._end, self._is_at_risk = None, None, False
        self._write_note(None)
        self._folder.with_name(f"{self._folder.name}.index").unlink(missing_ok=True)

    def _keep_left(self, note: Any) -> str | None:
        if isinstance(note, list):
            commit = commit_left_work(self._user, self._folder, note)
            return commit and new_branch(self._user, commit, _numbered(branch_name(note[0])))
        self._note = _Claim(**note)
        if self._note.proof and (self._checkout.root / self._note.proof).exists():
            return None
        if not (start := read_stamped(self._files)):
            raise GitError(f"{self._files} is missing")
        self.start = start
        return self.keep()

    def _was_deleted(self) -> bool:
        """Also if it was made anew, which would read as the deletion of all the user's files."""
        if not self._folder.is_dir():
            return True
        return bool(
            self._handle and not os.path.samestat(os.fstat(self._handle), self._folder.stat())
        )

    def _snapshot(self) -> Snapshot:
        if self._was_deleted():
            raise GitError(f"its worktree, {self._folder}, was deleted while it worked")
        self.path.mkdir(parents=True, exist_ok=True)
        found = counted_files(replace(self._user, top=self._folder), whole=True, tracked=False)
        links = set(self._note.links)
        names = [
            name for name in (*found, *included(self.path, self._note.include)) if name not in links
        ]
        names = [*self.start.states, *names]
        return take_snapshot(self._store, self.path, names, self.start, largest=ANY_SIZE)


def branch_name(node: str) -> str:
    """Safe as a path too. Children's names hold slashes and brackets."""
    words = re.sub(r"[/\[\]#@]+", "-", node).encode()[:150].decode(errors="ignore")
    return f"dage-{words.rstrip('-.')}"


def _numbered(stem: str) -> Iterator[str]:
    return itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
