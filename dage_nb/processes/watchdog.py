"""Finds and ends process trees. As a program, it does so once its parent lets go or dies.

It runs as a plain script, so it imports nothing of ours.
"""

import contextlib
import os
import select
import signal
import sys
import time
from collections.abc import Collection

import psutil

GRACE_SECONDS = 2.0


def end_trees(sessions: Collection[int], tag: str, value: str | None = None) -> None:
    """Ends all in these sessions, all that has `tag` in its environment, and their descendants.

    SIGTERM goes first, since some agent programs end their own children only then.
    """
    deadline = time.monotonic() + GRACE_SECONDS
    found = members(sessions, tag, value)
    _send(found, signal.SIGTERM)
    _send(found, signal.SIGCONT)
    while found and time.monotonic() < deadline + GRACE_SECONDS:
        time.sleep(0.01)
        found = set(filter(_alive, found))
        overdue = time.monotonic() > deadline
        if overdue or not found:
            found |= members(sessions, tag, value)  # they may have forked meanwhile
        if overdue:
            _send(found, signal.SIGKILL)


def members(sessions: Collection[int], tag: str, value: str | None = None) -> set[psutil.Process]:
    roots: list[psutil.Process] = []
    children: dict[int, list[psutil.Process]] = {}
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            children.setdefault(process.ppid(), []).append(process)
            if os.getsid(pid) in sessions or _tagged(process, tag, value):
                roots.append(process)
    found = set()
    while roots:
        process = roots.pop()
        found.add(process)
        roots.extend(children.pop(process.pid, ()))
    return set(filter(_alive, found))


def _tagged(process: psutil.Process, tag: str, value: str | None) -> bool:
    own = process.environ().get(tag)
    return own is not None and value in (None, own)


def _alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _send(processes: Collection[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)


def _watch(tag: str, parent: int) -> None:
    """Reads the id of each session that begins, a line each, and 0 when the run is over."""
    os.set_blocking(0, False)
    hang_up = select.poll()
    hang_up.register(0, 0)  # waking for each line would cost a short node a tenth of its time
    sessions: set[int] = set()
    over = False
    while not over:
        # A fork of the parent can hold the pipe open after the parent has died.
        over = bool(hang_up.poll(200)) or os.getppid() != parent
        sessions.update(map(int, (sys.stdin.buffer.read() or b"").split()))
        over = over or 0 in sessions
        sessions = set(filter(_group_exists, sessions - {0}))  # a free id may go to a stranger
    end_trees(sessions, tag)


def _group_exists(leader: int) -> bool:
    try:
        os.killpg(leader, 0)
    except OSError:
        return False
    return True


if __name__ == "__main__":
    _watch(sys.argv[1], int(sys.argv[2]))
    os._exit(0)  # the run waits for this, and there is nothing to tidy
