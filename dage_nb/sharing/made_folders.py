"""Tells when a folder was made, for which not every system keeps a time."""

import contextlib
import os
from pathlib import Path

_WRITTEN_ONCE = (".git/description", ".git/hooks", ".dage/.gitignore")


def made_at(folder: Path) -> float:
    """The earliest time at which the folder, or anything directly in it, was last changed."""
    times = []
    for name in (".", *_WRITTEN_ONCE, *os.listdir(folder)):
        with contextlib.suppress(OSError):
            times.append((folder / name).lstat().st_ctime)
    return min(times)
