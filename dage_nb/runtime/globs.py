"""The globs of `outputs`, `inputs`, `protect` and `context`: `**`, braces, and whole folders."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path


def matching_files(root: Path, patterns: Sequence[str]) -> list[str]:
    if not patterns:
        return []
    from wcmatch import glob

    flags = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB | glob.NODIR
    ours = ("**/.git/**", ".dage/**", "**/__pycache__/**")
    return sorted(glob.glob(widen(root, patterns), flags=flags, root_dir=root, exclude=ours))


def matches(root: Path, paths: Iterable[str], patterns: Sequence[str]) -> list[str]:
    from wcmatch import glob

    flags = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB
    return glob.globfilter(list(paths), widen(root, patterns), flags=flags)


def widen(root: Path, patterns: Sequence[str]) -> list[str]:
    """Makes the patterns relative to `root`, and lets a folder stand for all that is in it."""
    tidy = [os.path.normpath(pattern).removeprefix(f"{root}/") for pattern in patterns]
    return [wide for one in tidy for wide in (("**",) if one == "." else (one, f"{one}/**"))]
