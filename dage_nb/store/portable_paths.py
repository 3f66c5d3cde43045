"""Stand-ins for the paths that differ from one machine to the next."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

WORKSPACE, HOME = "/__workspace__", "/__home__"


class PortablePaths:
    """Swaps the workspace's and the home folder's paths for fixed marks, and back."""

    def __init__(self, root: Path) -> None:
        self._paths = {WORKSPACE: str(root), HOME: os.path.expanduser("~").rstrip("/")}
        self._patterns = {
            mark: _whole_path(path, r"(?:/\.dage/worktrees/[\w.~@#+-]*\w)*" * (mark == WORKSPACE))
            for mark, path in self._paths.items()
            if path.strip("/")
        }

    def hide(self, text: str) -> str:
        for mark, pattern in self._patterns.items():
            text = pattern.sub(mark, text)
        return text

    def reveal(self, text: str) -> str:
        for mark, path in self._paths.items():
            text = text.replace(mark, path)
        return text


def _whole_path(path: str, tail: str) -> re.Pattern[str]:
    start = r"(?<![\w.])" if path.count("/") < 3 else ""  # /app is not the end of src/app
    return re.compile(rf"{start}{re.escape(path)}(?![\w-]|\.\w){tail}")


def in_bytes(change: Callable[[str], str], data: bytes) -> bytes:
    return change(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def in_values(change: Callable[[str], str], value: Any) -> Any:
    """Changes each text within plain data."""
    if isinstance(value, dict):
        return {in_values(change, key): in_values(change, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [in_values(change, item) for item in value]
    return change(value) if isinstance(value, str) else value
