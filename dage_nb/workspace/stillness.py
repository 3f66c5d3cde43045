"""Tells, without running git, that nothing in a folder has changed.

Writing to a file moves its own change time, and adding or removing one moves that of its folder.
"""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from dage_nb.workspace.listing import NEVER
from dage_nb.workspace.repository import Repository

_MOST_FOLDERS = 20_000


class Stillness:
    """The change times of a folder's files and folders, none of which had moved `since`."""

    def __init__(self, paths: list[str], times: list[int]) -> None:
        self._paths, self._times = paths, times

    @classmethod
    def of(
        cls, rules: Repository, files: Iterable[str], ignored: Collection[str], since: int
    ) -> "Stillness | None":
        """None if something has changed from that time on, by the file system's own clock."""
        if (folders := _folders(rules.root, ignored)) is None:
            return None
        # The index and HEAD are replaced whole, which moves the time of git's folder.
        of_git = () if rules.private else (rules.git_dir, rules.git_dir / "info/exclude")
        paths = [*folders, *map(str, of_git), *(f"{rules.root}/{name}" for name in files)]
        times = list(map(_change_time, paths))
        return cls(paths, times) if max(times) < since else None

    def lasts(self) -> bool:
        return all(map(int.__eq__, self._times, map(_change_time, self._paths)))


def _folders(root: Path, ignored: Collection[str]) -> list[str] | None:
    """Those in which a new file would count. None if they are too many, or can't be read."""
    folders = [str(root)]
    try:
        for folder in folders:
            with os.scandir(folder) as entries:
                folders += [
                    entry.path
                    for entry in entries
                    if entry.is_dir(follow_symlinks=False)
                    and entry.name not in (*NEVER, ".git")
                    and entry.path[len(folders[0]) + 1 :] not in ignored
                ]
            if len(folders) > _MOST_FOLDERS:
                return None
    except OSError:
        return None
    return folders


def _change_time(path: str) -> int:
    try:
        return os.lstat(path).st_ctime_ns
    except OSError:
        return 0
