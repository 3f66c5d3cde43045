"""This side of a watchdog process, which ends what it guards once we let go of it or die."""

import asyncio
import contextlib
import itertools
import os
import subprocess
import sys
from collections.abc import Collection
from pathlib import Path


class Guard:
    def __init__(self) -> None:
        # Descendants inherit this variable, which finds those that left their session.
        self.tag = f"DAGE_TREE_{os.urandom(6).hex().upper()}"
        self._serials = itertools.count(1)
        self._watchdog: subprocess.Popen[bytes] | None = None

    @property
    def is_armed(self) -> bool:
        return self._watchdog is not None

    def new_tree(self) -> str:
        """The value of `tag` for a tree that is about to start."""
        if self._watchdog is None:
            script = str(Path(__file__).with_name("watchdog.py"))
            self._watchdog = subprocess.Popen(
                [sys.executable, "-P", script, self.tag, str(os.getpid())],
                cwd="/",
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        return str(next(self._serials))

    def add_session(self, leader: int) -> None:
        if self._watchdog and self._watchdog.stdin:
            with contextlib.suppress(BrokenPipeError):
                self._watchdog.stdin.write(b"%d\n" % leader)

    async def end_tree(self, serial: str, sessions: Collection[int] = ()) -> None:
        from dage_nb.processes.watchdog import end_trees

        await asyncio.to_thread(end_trees, sessions, self.tag, serial)

    def has_survivors(self) -> bool:
        from dage_nb.processes.watchdog import members

        return bool(members((), self.tag))

    def end_all(self) -> None:
        """Blocks until they have ended."""
        watchdog, self._watchdog = self._watchdog, None
        if watchdog:
            watchdog.communicate(b"0\n")
