"""The folder that a flow works in. This is all that the rest of the package uses of git."""

import contextlib
import os
import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from dage_nb.workspace.commits import Commit, commit_patches
from dage_nb.workspace.git import GitError, names_in
from dage_nb.workspace.in_place import InPlace
from dage_nb.workspace.locks import gate_lock, git_lock, state_folder, to_its_end
from dage_nb.workspace.repository import Repository
from dage_nb.workspace.snapshots import private_repository, snapshot
from dage_nb.workspace.worktrees import Worktree

_PUSH_SECONDS = 120


class Workspace:
    """`links` are ignored paths, such as node_modules, that each worktree gets a link to."""

    def __init__(self, root: Path, *, links: Sequence[str] = ()) -> None:
        self.root, self._links = Path(os.path.realpath(root)), links
        self._too_large = False  # to track without a repository

    async def in_repository(self) -> bool:
        """Decided anew each time, since a flow may begin with `git init`."""
        return await to_its_end(self._find) is not None

    async def default_branch(self) -> str:
        return await to_its_end(self._default_branch)

    def gate(self) -> AbstractAsyncContextManager[None]:
        """While any is held, in any process, no merge lands."""
        return gate_lock(self.root, merging=False)

    @contextlib.asynccontextmanager
    async def isolated(
        self, node: str, *, name: str | None = None, include: Sequence[str] = ()
    ) -> AsyncIterator[Worktree]:
        """Work that is neither landed nor kept is discarded. `include` counts though ignored."""
        tree = Worktree.claim(await to_its_end(self._repository), name or node)
        try:
            await to_its_end(tree.ready, node, include, self._links)
            yield tree
        finally:
            await to_its_end(tree.release)

    @contextlib.asynccontextmanager
    async def in_place(self, *, include: Sequence[str] = ()) -> AsyncIterator[InPlace]:
        yield await to_its_end(self._in_place, include)

    async def commit(self, patches: Sequence[bytes], subject: str) -> Commit:
        def commit() -> Commit:
            with git_lock(self.root):
                return commit_patches(self._repository(), patches, subject)

        return await to_its_end(commit)

    async def push(self) -> None:
        await to_its_end(
            lambda: self._repository().git("push", as_user=True, timeout=_PUSH_SECONDS)
        )

    async def snapshot(self) -> str | None:
        """The files as they stand, as an id for `export`. None if they can't be tracked.

        In the user's repository it lasts until `git gc` drops it, two weeks by default.
        """
        return await to_its_end(self._snapshot)

    async def export(self, snapshot: str, into: Path) -> list[str]:
        """Writes the snapshot's files, and returns their paths."""
        return await to_its_end(self._export, snapshot, into)

    async def prune(self) -> list[str]:
        """Removes our idle worktrees, and returns their names. Branches stay."""
        return await to_its_end(self._prune)

    def _find(self) -> Repository | None:
        return Repository.find(self.root) if shutil.which("git") else None

    def _repository(self) -> Repository:
        if repository := self._find():
            return repository
        raise GitError(f"{self.root} is not in a git repository")

    def _private(self) -> Repository:
        with git_lock(self.root):
            return private_repository(self.root, state_folder(self.root))

    def _default_branch(self) -> str:
        if repository := self._find():
            for ref in ("refs/remotes/origin/HEAD", "HEAD"):
                if name := repository.attempt("symbolic-ref", "--quiet", "--short", ref).stdout:
                    return os.fsdecode(name).strip().removeprefix("origin/")
        return "main"

    def _in_place(self, include: Sequence[str]) -> InPlace:
        if repository := self._find():
            return InPlace(self.root, repository, include)
        try:
            return InPlace(self.root, None if self._too_large else self._private(), include)
        except GitError:  # or git is missing
            self._too_large = True
            return InPlace(self.root, None, include)

    def _snapshot(self) -> str | None:
        if self._too_large:
            return None
        try:
            repository = self._find() or self._private()
            with git_lock(self.root):
                tree = snapshot(repository)
        except GitError:
            self._too_large = True
            return None
        return f"{'private' if repository.private else 'git'}:{tree}"

    def _export(self, snapshot: str, into: Path) -> list[str]:
        kind, _, tree = snapshot.partition(":")
        repository = self._private() if kind == "private" else self._repository()
        into.mkdir(parents=True, exist_ok=True)
        if repository.attempt("cat-file", "-e", "--end-of-options", tree).returncode:
            raise GitError("git no longer has the files that the run started from")
        subtree = f"{tree}:{repository.prefix}"
        if repository.attempt("cat-file", "-e", subtree).returncode:  # it was empty
            return []
        with repository.scratch_index() as index:
            repository.git("read-tree", subtree, index=index)
            repository.git("checkout-index", "--all", f"--prefix={into.resolve()}/", index=index)
            names = names_in(repository.git("ls-files", "-z", index=index))
        return [name for name in names if (into / name).is_symlink() or not (into / name).is_dir()]

    def _prune(self) -> list[str]:
        claims = sorted(self.root.glob(".dage/worktrees/*.claim"))
        repository = self._find() if claims else None
        removed = []
        for claim in claims:
            if repository and (tree := Worktree.take(repository, claim.with_suffix(""))):
                tree.remove()
                removed.append(claim.stem)
        return removed
