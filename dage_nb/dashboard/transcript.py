"""The latest of what one node printed, said, called and displayed, in order."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from dage_nb.dashboard.text import both_ends

STREAMS = ("stdout", "stderr", "message")
_TEXT_KEPT = 60_000
_ENTRY_COST = 40  # so that a flood of tiny entries is bounded too
_DISPLAYS_KEPT = 2_000_000
_RICH_TYPES = ("image/png", "image/jpeg", "image/gif", "image/svg+xml", "text/html")


@dataclass(slots=True)
class Entry:
    number: int
    kind: str  # a stream, "tool", "attempt", "note", or a MIME type
    text: str
    label: str = ""


class Transcript:
    def __init__(self) -> None:
        self._entries: deque[Entry] = deque()
        self._count = self._reported = 0
        self._text_size = self._display_size = 0
        self._cut = False

    @property
    def size(self) -> int:
        return self._text_size + self._display_size

    def add(self, kind: str, text: str, label: str = "") -> None:
        last = self._entries[-1] if self._entries else None
        if last and kind in STREAMS and last.kind == kind and last.number >= self._reported:
            last.text += text
            self._text_size += len(text)
        else:
            self._entries.append(Entry(self._count, kind, text, label))
            self._count += 1
            self._account(self._entries[-1], +1)
        if self._text_size > 2 * _TEXT_KEPT or self._display_size > _DISPLAYS_KEPT:
            self.trim()

    def display(self, bundle: dict[str, Any]) -> None:
        for kind in _RICH_TYPES:
            if isinstance(data := bundle.get(kind), str) and len(data) <= _DISPLAYS_KEPT:
                return self.add(kind, data)
        text = bundle.get("text/markdown") or bundle.get("text/plain") or ", ".join(bundle)
        return self.add("stdout", both_ends(str(text), _TEXT_KEPT) + "\n")

    def trim(self, text: int = _TEXT_KEPT, displays: int = _DISPLAYS_KEPT) -> None:
        while self._text_size > text or self._display_size > displays:
            first, excess = self._entries[0], self._text_size - text
            self._cut = True
            if first.kind in STREAMS and 0 < excess < len(first.text):
                # At a line's start if one is near, so that no colour code is cut in two.
                start = first.text.find("\n", excess, excess + 200) + 1 or excess
                first.text = first.text[start:]
                self._text_size -= start
            else:
                self._account(self._entries.popleft(), -1)

    def last_attempt(self, streams: Sequence[str] = STREAMS) -> str:
        """What the node wrote since its latest start."""
        latest = takewhile(lambda entry: entry.kind != "attempt", reversed(self._entries))
        return "".join(reversed([entry.text for entry in latest if entry.kind in streams]))

    def ends_with(self, text: str, *streams: str) -> bool:
        """Whether a result only repeats what was streamed. A short one must fill its line."""
        ending = text.strip()[-200:]
        written = self.last_attempt(streams).strip()
        whole_line = written.removesuffix(ending).rstrip(" ")[-1:] in ("", "\n")
        return not ending or (written.endswith(ending) and (whole_line or len(ending) > 20))

    def report(self, whole: bool = False) -> dict[str, Any]:
        """The entries not reported yet. A reader drops those numbered below `first`."""
        self.trim()
        since, self._reported = 0 if whole else self._reported, self._count
        return {
            "first": self._entries[0].number if self._entries else self._count,
            "cut": self._cut,
            "entries": [
                (e.number, e.kind, e.text, e.label) for e in self._entries if e.number >= since
            ],
        }

    def _account(self, entry: Entry, sign: int) -> None:
        if entry.kind in _RICH_TYPES:
            self._display_size += sign * len(entry.text)
            self._text_size += sign * _ENTRY_COST
        else:
            self._text_size += sign * (len(entry.text) + len(entry.label) + _ENTRY_COST)
