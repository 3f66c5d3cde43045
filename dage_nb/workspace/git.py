"""Runs git, apart from the user's hooks and from the variables that would redirect it."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

OLDEST_GIT = (2, 34)

_REDIRECTING = re.compile(
    r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|PREFIX|NAMESPACE|OBJECT_DIRECTORY|\w+_PATHSPECS)"
)
_SETTINGS = [
    word
    for setting in (
        "core.hooksPath=/dev/null",
        "core.fsmonitor=false",
        "core.quotePath=false",
        "core.safecrlf=false",
        "core.splitIndex=false",
        "gc.auto=0",
        "submodule.recurse=false",
    )
    for word in ("-c", setting)
]


class GitError(Exception):
    """The message is one line that names the cause."""


class MergeConflict(GitError):
    def __init__(self, files: Sequence[str]) -> None:
        super().__init__(f"conflicting changes in {', '.join(files)}")
        self.files = tuple(files)


def environment(own: Mapping[str, str]) -> dict[str, str]:
    inherited = {k: v for k, v in os.environ.items() if not _REDIRECTING.fullmatch(k)}
    ours = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}
    return {**inherited, **ours, **own}


def run_git(
    folder: Path,
    *arguments: str | Path,
    env: Mapping[str, str] | None = None,
    stdin: bytes | BinaryIO = b"",
    as_user: bool = False,
    timeout: float | None = None,
) -> subprocess.CompletedProcess[bytes]:
    """`as_user` keeps their hooks. Raises GitError only if git can't be run to its end."""
    try:
        return subprocess.run(
            ["git", *(() if as_user else _SETTINGS), *arguments],
            cwd=folder,
            env=environment(env or {}),
            input=stdin if isinstance(stdin, bytes) else None,
            stdin=None if isinstance(stdin, bytes) else stdin,
            capture_output=True,
            timeout=timeout,
            start_new_session=True,  # Ctrl-C must not stop it halfway through the user's files
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise GitError(f"git {arguments[0]} could not run: {error}") from None


def output_of(done: subprocess.CompletedProcess[bytes]) -> bytes:
    if done.returncode:
        verb = next(word for word in done.args[1:] if word != "-c" and "=" not in word)
        raise GitError(f"git {verb}: {' '.join(os.fsdecode(done.stderr).split())[:400]}")
    return done.stdout


def names_in(listing: bytes) -> list[str]:
    """Those that git printed under -z."""
    return list(filter(None, os.fsdecode(listing).split("\0")))


def listing_of(names: Sequence[str]) -> bytes:
    return os.fsencode("\0".join((*names, "")))


def git_problem() -> str | None:
    wanted = ".".join(map(str, OLDEST_GIT))
    try:
        said = output_of(run_git(Path("/"), "version")).decode().strip()
    except GitError:
        return f"git is not on PATH. Install git {wanted} or later."
    if tuple(map(int, re.findall(r"[0-9]+", said)[:2])) < OLDEST_GIT:
        return f"{said} is too old to track what nodes change. Install git {wanted} or later."
    return None
