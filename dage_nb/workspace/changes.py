"""What changed between two trees, and making that change again."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from dage_nb.workspace.git import GitError, names_in, output_of, run_git
from dage_nb.workspace.locks import to_its_end
from dage_nb.workspace.repository import Repository


@dataclass(frozen=True)
class Change:
    """Paths are relative to the workspace. Only `files` also covers what lies outside it."""

    files: tuple[str, ...] = ()
    patch: bytes = b""  # enough, alone, to make the change again
    stat: str = ""


def change_between(repository: Repository, old: str, new: str) -> Change:
    if old == new:
        return Change()
    files = sorted(repository.from_root(one.path) for one in repository.differences(old, new))
    diff = ("diff-tree", "-r", "--no-renames", f"--relative={repository.prefix}")
    patch = repository.git(*diff, "--patch", "--binary", "--full-index", old, new)
    stat = repository.git(*diff, "--stat=120", old, new).decode(errors="replace")
    return Change(tuple(files), patch, stat)


def paths_in(patch: bytes, folder: Path) -> list[str]:
    rows = names_in(_apply(folder, patch, "--numstat", "-z"))
    return [row.split("\t", 2)[2] for row in rows]


async def apply_patch(folder: Path, patch: bytes) -> None:
    """The patch is untrusted. All of it is applied within the folder or, with GitError, none."""
    if patch:
        await to_its_end(_apply_untrusted, folder, patch)


def _apply_untrusted(folder: Path, patch: bytes) -> None:
    # git itself refuses `..`, absolute paths, .git, and whatever lies beyond a symbolic link.
    if re.search(rb"^(?:rename|copy) (?:from|old) ", patch, re.MULTILINE):
        raise GitError("the patch renames or copies a file, which no recorded patch does")
    paths = set(paths_in(patch, folder))
    for path in paths:
        # git would meet this only once it had written other files.
        if any((folder / up).is_file() and str(up) not in paths for up in Path(path).parents):
            raise GitError(f"the patch writes {path}, but a file is where its folder would be")
        if ".dage" in path.casefold().split("/"):
            raise GitError(f"the patch writes to {path}, within dage-nb's own folder")
    _apply(folder, patch, "--whitespace=nowarn")


def _apply(folder: Path, patch: bytes, *flags: str) -> bytes:
    """With no repository, so that paths count from the folder wherever that is."""
    return output_of(run_git(folder, "apply", *flags, stdin=patch, env={"GIT_DIR": os.devnull}))
