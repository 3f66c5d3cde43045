"""Readying a reused worktree beside a fresh `git worktree add`, in a 10,000-file repository."""

import asyncio
import itertools
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.timing import ratio

from dage_nb.changes.workspace import Workspace


def measure():
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "repository")
        for number in range(10_000):
            path = root / f"package{number // 50}" / f"module{number}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"value = {number}\n" * 100)

        def git(*arguments):
            identity = ("-c", "user.name=B", "-c", "user.email=b@example.com", "-c", "gc.auto=0")
            subprocess.run(
                ["git", *identity, *arguments], cwd=root, check=True, capture_output=True
            )

        numbers = itertools.count()

        async def reused():
            (root / "package0/module0.py").write_text(f"edit = {next(numbers)}\n")
            async with Workspace(root).isolated("node") as tree:
                (tree.path / "left-behind").touch()

        time.sleep(1)  # git reads again any file that is as new as its index
        git("init")
        git("add", "-A")
        git("commit", "-m", "start")
        asyncio.run(reused())
        figure = ratio(
            lambda: asyncio.run(reused()),
            lambda: git("worktree", "add", "--detach", f"../fresh{next(numbers)}"),
            rounds=7,
        )
    return {"reused worktree / git worktree add": figure}
