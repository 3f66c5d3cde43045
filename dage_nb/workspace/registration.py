"""A worktree's entry in the user's repository, which lets an agent use git there."""

import contextlib
import os
import shutil
from pathlib import Path

from dage_nb.workspace.git import GitError, listing_of, names_in, output_of, run_git
from dage_nb.workspace.repository import Repository

# What an agent or a kill can leave in a worktree's git folder, and a reset doesn't clear.
_UNFINISHED = (
    *("index.lock", "HEAD.lock", "locked", "rebase-merge", "rebase-apply", "BISECT_LOG"),
    *("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "sequencer"),
)
_FOLDERS = ("rev-parse", "--path-format=absolute", "--git-common-dir", "--git-dir")


def registered(user: Repository, folder: Path) -> Repository | None:
    """The folder as a worktree of this repository, and not of a copy, if it is fit for use."""
    if not (folder / ".git").is_file():
        return None
    answer = os.fsdecode(run_git(folder, *_FOLDERS).stdout).splitlines()
    if answer[:1] != user.line(*_FOLDERS).splitlines()[:1]:
        return None
    own = Repository(folder, Path(answer[1]), user.prefix)
    return None if any((own.git_dir / name).exists() for name in _UNFINISHED) else own


def register(user: Repository, folder: Path, head: str) -> Repository:
    """Makes the folder anew, with no files. Hold the workspace's lock, as git's own would clash."""
    shutil.rmtree(folder, ignore_errors=True)
    flags = ("--force", "--force", "--detach", "--no-checkout")
    output_of(run_git(user.top, "worktree", "add", *flags, folder, head))
    common, own = map(Path, os.fsdecode(output_of(run_git(folder, *_FOLDERS))).splitlines())
    # git-crypt looks for its keys in each worktree's own git folder.
    for keys in (user.git_dir / "git-crypt", common / "git-crypt"):
        if keys.is_dir() and not os.path.lexists(own / "git-crypt"):
            (own / "git-crypt").symlink_to(keys)
    return Repository(folder, own, user.prefix)


def reset(own: Repository, user: Repository, head: str) -> None:
    """Gives the worktree the user's HEAD, so that their uncommitted changes show as such."""
    own.git("update-ref", "--no-deref", "HEAD", head)
    own.git("read-tree", "--reset", "--no-sparse-checkout", head)
    if (user.git_dir / "info" / "sparse-checkout").exists():
        rows = names_in(user.git("ls-files", "-tz"))
        outside = {row[2:] for row in rows if row.startswith("S ")} & own.entries(None).keys()
        own.git("update-index", "--skip-worktree", "-z", "--stdin", stdin=listing_of([*outside]))


def detach(own: Repository) -> None:
    """Leaves any branch that the agent switched to, which the user couldn't check out otherwise."""
    with contextlib.suppress(GitError, OSError):
        if (own.git_dir / "HEAD").read_bytes().startswith(b"ref:"):
            own.git("update-ref", "--no-deref", "HEAD", own.head() or "")


def unregister(user: Repository, folder: Path) -> None:
    run_git(user.top, "worktree", "remove", "--force", "--force", folder)
