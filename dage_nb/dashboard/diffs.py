"""One file's part of a git patch, as numbered and highlighted lines."""

import re
from collections.abc import Sequence
from html import escape
from itertools import groupby
from typing import NamedTuple

from dage_nb.dashboard.rendering import highlighted_lines, lexer_for_file

_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@")
_KINDS = {"+": "added", "-": "removed", " ": "same", "": "same"}
_BINARY = ("GIT binary patch", "Binary files ")
_NEWS = {"new file mode": "new", "deleted file mode": "deleted", "new mode": "mode changed"}


class Line(NamedTuple):
    kind: str  # added, removed, same, or hunk for what git says between them
    old: int | None
    new: int | None
    text: str


class FileDiff(NamedTuple):
    name: str
    note: str  # such as "new" or "binary"
    lines: list[Line]  # none for a binary file

    def count_of(self, kind: str) -> int:
        return sum(line.kind == kind for line in self.lines)


def file_diff(name: str, parts: Sequence[str]) -> FileDiff:
    """`parts` are the file's changes, one after another, each from its `diff --git` line on."""
    lines: list[Line] = []
    notes: dict[str, None] = {}
    for part in parts:
        old = new = None
        for text in part.removesuffix("\n").split("\n"):
            if hunk := _HUNK.match(text):
                old, new = int(hunk[1]), int(hunk[2])
                lines.append(Line("hunk", None, None, text))
            elif old is not None and new is not None:
                kind = _KINDS.get(text[:1], "hunk")
                in_old, in_new = kind in ("same", "removed"), kind in ("same", "added")
                shown = text if kind == "hunk" else text[1:]
                lines.append(Line(kind, old if in_old else None, new if in_new else None, shown))
                old, new = old + in_old, new + in_new
            elif text.startswith(_BINARY):
                notes["binary"] = None
                break
            else:
                notes |= {note: None for start, note in _NEWS.items() if text.startswith(start)}
    return FileDiff(name, ", ".join(notes), lines)


def highlighted(name: str, lines: Sequence[Line]) -> list[Line]:
    """The same lines, with HTML for their text, in the language that the file's name suggests."""
    lexer, result = lexer_for_file(name), list[Line]()
    for is_code, run in groupby(lines, key=lambda line: line.kind != "hunk"):
        hunk = list(run)
        if not is_code:
            result += (line._replace(text=escape(line.text)) for line in hunk)
            continue
        # Each side is lexed alone: together, they may open one string or comment twice.
        before = iter(highlighted_lines([one.text for one in hunk if one.kind != "added"], lexer))
        after = iter(highlighted_lines([one.text for one in hunk if one.kind != "removed"], lexer))
        for line in hunk:
            old = next(before) if line.kind != "added" else ""
            result.append(line._replace(text=old if line.kind == "removed" else next(after)))
    return result
