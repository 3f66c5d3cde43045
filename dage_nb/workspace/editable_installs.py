"""The variables that make Python import a worktree's packages; see `startup/sitecustomize.py`."""

import os
from collections.abc import Mapping
from pathlib import Path

_WORKTREES = "/.dage/worktrees/"


def import_variables(workspace: Path, root: Path, env: Mapping[str, str]) -> dict[str, str]:
    """For a process whose workspace is `root`. There are none unless that is in a worktree."""
    if not str(root).startswith(f"{workspace}{_WORKTREES}"):
        return {}
    home, _, rest = str(root).rpartition(_WORKTREES)
    name, _, prefix = rest.partition("/")  # a workspace may be a subfolder of its repository
    startup = str(Path(__file__).with_name("startup"))
    return {
        "DAGE_CHECKOUT": str(workspace).removesuffix(prefix).rstrip("/"),
        "DAGE_WORKTREE": f"{home}{_WORKTREES}{name}",
        "PYTHONPATH": os.pathsep.join(filter(None, (startup, env.get("PYTHONPATH")))),
    }
