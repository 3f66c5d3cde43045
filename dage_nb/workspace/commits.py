"""Commits given patches on top of HEAD, and nothing of the user's along with them."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dage_nb.workspace.changes import paths_in
from dage_nb.workspace.git import GitError
from dage_nb.workspace.repository import ABSENT, Repository
from dage_nb.workspace.snapshots import snapshot

_UNDER_WAY = ("MERGE_HEAD", "rebase-merge", "rebase-apply", "CHERRY_PICK_HEAD", "REVERT_HEAD")


class Commit(NamedTuple):
    id: str | None  # None when there was nothing to commit
    left_out: tuple[str, ...]  # files whose change can't be told apart from another's


def commit_patches(repository: Repository, patches: Sequence[bytes], subject: str) -> Commit:
    if any((repository.git_dir / name).exists() for name in _UNDER_WAY):
        raise GitError(
            "a merge, rebase or cherry-pick of yours is under way, so nothing is committed"
        )
    head = repository.head()
    old = repository.tree_of(head)
    with repository.scratch_index() as index:
        repository.git("read-tree", old, index=index)
        tangled = {path for patch in patches for path in _apply(repository, index, patch)}
        new = repository.line("write-tree", index=index)
    differences = repository.differences(old, new)
    # A file in a submodule is for that repository to commit.
    submodules = tuple(f"{one.path}/" for one in differences if one.old.startswith("160000"))
    tangled |= {one.path for one in differences if f"{one.path}/".startswith(submodules)}
    # A declared output counts as a change though it is ignored, and may be a secret.
    unwanted = tangled | repository.ignored(
        [d.path for d in differences if d.old.startswith(ABSENT)]
    )
    new = repository.without(new, [one for one in differences if one.path in unwanted])
    if tangled:  # one that is as in HEAD had been committed already
        tangled &= {one.path for one in repository.differences(new, snapshot(repository))}
    left_out = tuple(sorted(map(repository.from_root, tangled)))
    if new == old:
        return Commit(None, left_out)
    commit = repository.commit(new, head, subject, as_user=True)
    _advance_index(repository, old, new)
    repository.git("update-ref", "-m", f"commit: {subject}", "HEAD", commit, head or "")
    return Commit(commit, left_out)


def _apply(repository: Repository, index: Path, patch: bytes) -> list[str]:
    """Applies what it can, and returns the paths that it couldn't."""
    if _try(repository, index, patch):
        return []
    pieces = filter(None, re.split(rb"^(?=diff --git )", patch, flags=re.MULTILINE))
    failed = [piece for piece in pieces if not _try(repository, index, piece)]
    return [repository.prefix + path for one in failed for path in paths_in(one, repository.top)]


def _try(repository: Repository, index: Path, patch: bytes) -> bool:
    flags = ("--cached", "--3way", "--whitespace=nowarn", f"--directory={repository.prefix}")
    with repository.scratch_index(index) as trial:  # a conflict would stay in the index
        if repository.attempt("apply", *flags, stdin=patch, index=trial).returncode:
            return False
        shutil.copy2(trial, index)
    return True


def _advance_index(repository: Repository, old: str, new: str) -> None:
    """Or the commit would show as staged for reverting. What the user staged stays staged."""
    with repository.scratch_index(repository.git_dir / "index") as index:
        theirs = repository.line("write-tree", index=index)
    merged, conflicts = repository.merge(old, theirs, new)
    moved = repository.differences(theirs, merged)
    repository.set_entries(
        [(one.path, one.new) for one in moved if one.path not in conflicts], None
    )
