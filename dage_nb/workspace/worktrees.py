"""Worktrees under `.dage/worktrees/`: claiming one, readying it, and what becomes of its work.

Beside each lies NAME.claim. It marks the worktree as ours, is locked while a run uses it, and
until the run lets go says what the work started from, so that a killed run's work is found.
"""

import contextlib
import fcntl
import itertools
import json
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

from dage_nb.flow.child_names import any_item_or_try
from dage_nb.workspace.changes import Change, change_between
from dage_nb.workspace.git import GitError, MergeConflict, output_of, run_git
from dage_nb.workspace.locks import gate_lock, git_lock, state_folder, to_its_end, try_lock
from dage_nb.workspace.repository import Repository
from dage_nb.workspace.snapshots import bring_in, snapshot

# What an agent or a kill can leave in a worktree's git folder, and a reset doesn't clear.
_UNFINISHED = ("index.lock", "HEAD.lock", "locked", "rebase-merge", "rebase-apply", "BISECT_LOG")


class Start(NamedTuple):
    node: str
    head: str  # the user's
    tree: str  # their working tree
    include: Sequence[str]
    links: Sequence[str]


class Worktree:
    _start: Start
    _own: Repository

    def __init__(self, user: Repository, folder: Path, claim: TextIO) -> None:
        self._user, self._folder, self._claim = user, folder, claim
        self._index = folder.with_name(f"{folder.name}.index")  # the agent can't alter this one
        self.path = folder / user.prefix
        self.landed = False
        self._branch: str | None = None
        self._handle: int | None = None  # on the folder, once it is ready

    @classmethod
    def claim(cls, user: Repository, name: str) -> "Worktree":
        """The first of NAME, NAME-2 and so on that is ours or new, and isn't busy."""
        stem = branch_name(any_item_or_try(name))  # a map's items take turns
        home = state_folder(user.root) / "worktrees"
        home.mkdir(exist_ok=True)
        candidates = (cls.take(user, home / candidate) for candidate in _numbered(stem))
        return next(filter(None, candidates))

    @classmethod
    def take(cls, user: Repository, folder: Path) -> "Worktree | None":
        marker = folder.with_name(f"{folder.name}.claim")
        if os.path.lexists(folder) and not marker.exists():
            return None
        claim = marker.open("a+")
        if try_lock(claim):
            return cls(user, folder, claim)
        claim.close()
        return None

    def ready(self, node: str, include: Sequence[str], links: Sequence[str]) -> None:
        """Makes it look like the user's tree: the same HEAD, and the same changes uncommitted."""
        user, usable = self._user, self._recover()
        with git_lock(user.root):
            head = user.head() or user.commit(user.tree_of(None), None, "dage: no commit yet")
            self._start = Start(node, head, snapshot(user, include), include, links)
            if not usable:
                shutil.rmtree(self._folder, ignore_errors=True)
                flags = ("--force", "--force", "--detach", "--no-checkout")
                output_of(run_git(user.top, "worktree", "add", *flags, self._folder, head))
                self._open()
        own = self._own
        own.git("update-ref", "--no-deref", "HEAD", head)
        own.git("read-tree", "--reset", "-u", self._start.tree)
        if usable:
            own.git("clean", "-ffdxq")
        shutil.copy2(own.git_dir / "index", self._index)
        own.git("reset", "--quiet", "--no-refresh")
        self.path.mkdir(parents=True, exist_ok=True)
        for link in links:
            source, target = user.root / link, self.path / link
            if source.exists() and not os.path.lexists(target):
                target.parent.mkdir(parents=True, exist_ok=True)
                target.symlink_to(source)
        self._handle = os.open(self._folder, os.O_RDONLY)
        self._note(json.dumps(self._start))

    async def change(self) -> Change:
        return await to_its_end(lambda: change_between(self._user, self._start.tree, self._work()))

    async def land(self) -> None:
        """Merges into the user's working tree, and nothing else of theirs. Raises MergeConflict."""
        async with gate_lock(self._user.root, merging=True):
            await to_its_end(self._land)

    async def keep(self) -> str | None:
        """Puts the work on a new branch, and returns its name. None if there is no work."""
        return await to_its_end(self._keep)

    def release(self) -> None:
        with self._claim:
            # An agent may have switched to a branch, which the user then couldn't check out.
            if self._handle is not None:
                os.close(self._handle)
                with contextlib.suppress(GitError):
                    self._own.git("update-ref", "--no-deref", "HEAD", self._own.head() or "")
                self._note("")
            fcntl.flock(self._claim, fcntl.LOCK_UN)

    def remove(self) -> None:
        with self._claim, git_lock(self._user.root):
            self._recover()
            shutil.rmtree(self._folder, ignore_errors=True)
            run_git(self._user.top, "worktree", "remove", "--force", "--force", self._folder)
            self._index.unlink(missing_ok=True)
            os.unlink(self._claim.name)

    def _open(self) -> bool:
        """False unless the folder is a worktree of this repository, and not of a copy of it."""
        if not (self._folder / ".git").is_file():
            return False
        question = ("rev-parse", "--path-format=absolute", "--git-common-dir", "--git-dir")
        answer = os.fsdecode(run_git(self._folder, *question).stdout).splitlines()
        if answer[:1] != self._user.line(*question).splitlines()[:1]:
            return False
        self._own = Repository(self._folder, Path(answer[1]), self._user.prefix)
        return True

    def _recover(self) -> bool:
        """Saves what a killed run left, and says whether the worktree can be used again."""
        usable = self._open()
        self._claim.seek(0)
        if left := self._claim.read():
            self._start = Start(*json.loads(left))
            self._own = Repository(self._folder, self._user.git_dir, self._user.prefix)
            if self._folder.is_dir() and self._index.exists():
                self._keep()
            self._branch = None
            self._note("")
            usable = self._open()
        return usable and not any((self._own.git_dir / name).exists() for name in _UNFINISHED)

    def _note(self, text: str) -> None:
        self._claim.truncate(0)
        self._claim.write(text)
        self._claim.flush()

    def _work(self) -> str:
        """Its files as they are, whatever the agent did to its index, commits or branch."""
        exists = self._index.exists() and self._folder.is_dir()
        # A folder that was made anew would read as the deletion of all the user's files.
        if not exists or (
            self._handle and not os.path.samestat(os.fstat(self._handle), self._folder.stat())
        ):
            raise GitError(f"its worktree, {self._folder}, was deleted while it worked")
        return snapshot(self._own, self._start.include, start=self._index, links=self._start.links)

    def _commit(self, work: str) -> str:
        user, start = self._user, self._start
        parent = start.head
        if user.tree_of(parent) != start.tree:
            parent = user.commit(start.tree, parent, f"dage: the tree as {start.node} found it")
        return user.commit(work, parent, f"dage: {start.node}")

    def _land(self) -> None:
        work = self._work()
        self._own.git("update-ref", "--no-deref", "HEAD", self._commit(work))
        try:
            with git_lock(self._user.root):
                bring_in(self._user, self._start.tree, work, self._start.include)
        except MergeConflict as conflict:
            raise MergeConflict(conflict.files, self._keep()) from None
        self.landed = True
        self._note("")

    def _keep(self) -> str | None:
        if self._branch or self.landed or (work := self._work()) == self._start.tree:
            return self._branch
        commit, user = self._commit(work), self._user
        for name in _numbered(branch_name(self._start.node)):
            done = user.attempt("update-ref", f"refs/heads/{name}", commit, "")  # only if new
            if not done.returncode or b"exists" not in done.stderr:
                output_of(done)
                self._branch = name
                break
        return self._branch


def branch_name(node: str) -> str:
    """Safe as a path too. Children's names hold slashes and brackets."""
    words = re.sub(r"[/\[\]#@]+", "-", node).encode()[:150].decode(errors="ignore")
    return f"dage-{words.rstrip('-.')}"


def _numbered(stem: str) -> Iterator[str]:
    return itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
