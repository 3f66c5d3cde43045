"""`.dage/undo.jsonl`, which says what changes were taken back or applied, and when.

Field names are the format (docs/formats.md): add fields with defaults, and never rename one.
"""

import contextlib
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec

from dage_nb.flow.problems import FlowError, Place

FILE, VERSION = ".dage/undo.jsonl", 1

# What `fresh` took back it may put in place again by itself. What a person undid stays undone.
Action = Literal["undo", "fresh", "apply"]


class _Header(msgspec.Struct):
    version: int


class Entry(_Header):
    time: float
    action: Action
    changes: tuple[str, ...]


def log_action(workspace: Path, action: Action, changes: Iterable[str]) -> None:
    entry = Entry(VERSION, time.time(), action, tuple(changes))
    with (workspace / FILE).open("ab") as file:
        file.write(b"\n" + msgspec.json.encode(entry))  # so that a torn line spoils no other


def read_undo_log(workspace: Path) -> list[Entry]:
    """The entries, oldest first. Raises FlowError for one of a later version."""
    path, entries = workspace / FILE, []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with contextlib.suppress(msgspec.DecodeError):
            if (version := msgspec.json.decode(line, type=_Header).version) > VERSION:
                message = f"this is version {version}, and this dage-nb reads up to {VERSION}."
                raise FlowError(f"{message} Upgrade it.", Place(str(path)))
            entries.append(msgspec.json.decode(line, type=Entry))
    return entries
