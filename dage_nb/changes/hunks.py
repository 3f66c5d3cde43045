"""Compares and merges texts line by line, each line in its place."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple


class Hunk(NamedTuple):
    """The lines from `start` to `end` of one text are these `lines` in another."""

    start: int
    end: int
    lines: tuple[bytes, ...]

    def touches(self, other: "Hunk") -> bool:
        return self.start <= other.end and other.start <= self.end

    def overlaps(self, other: "Hunk") -> bool:
        """Whether one changes a line of the other's, adds within it, or adds at the same place."""
        is_same_place = self.start == self.end == other.start == other.end
        return is_same_place or (self.start < other.end and other.start < self.end)


def hunks_between(base: Sequence[bytes], other: Sequence[bytes]) -> list[Hunk]:
    """Where a hunk could stand in several places, as among equal lines, it is in the last."""
    first, shortest = 0, min(len(base), len(other))
    while first < shortest and base[first] == other[first]:
        first += 1
    tail = 0
    while tail < shortest - first and base[-1 - tail] == other[-1 - tail]:
        tail += 1
    old, new = base[first : len(base) - tail], other[first : len(other) - tail]
    found = [
        Hunk(first + start, first + end, tuple(new[new_start:new_end]))
        for kind, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes()
        if kind != "equal"
    ]
    limit = len(base)
    for index in reversed(range(len(found))):
        found[index] = _slid_down(found[index], base, limit)
        limit = found[index].start
    return found


def merge_lines(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """The text with both sides' edits, which unlike git's may be to neighbouring lines.

    None, if they are to the same lines. Where ours changed only white space, theirs wins.
    """
    if b"\r\n" in ours and b"\r" not in base + theirs:
        base, theirs = (text.replace(b"\n", b"\r\n") for text in (base, theirs))
    elif b"\r\n" in base and b"\r" not in ours:
        base, theirs = (text.replace(b"\r\n", b"\n") for text in (base, theirs))
    lines = base.splitlines(keepends=True)
    our, their = (hunks_between(lines, side.splitlines(keepends=True)) for side in (ours, theirs))
    our = [one for one in our if not (_is_spacing(one, lines) and any(map(one.overlaps, their)))]
    hunks = sorted({*our, *their})
    merged, last = list[bytes](), None
    for hunk in hunks:
        if last and (last.overlaps(hunk) or hunk.start < last.end):
            return None
        merged += (*lines[last.end if last else 0 : hunk.start], *hunk.lines)
        last = hunk
    merged += lines[last.end if last else 0 :]
    joins_lines = any(not line.endswith((b"\n", b"\r")) for line in merged[:-1])
    return None if joins_lines else b"".join(merged)


def is_same_but_for_spacing(one: bytes, other: bytes) -> bool:
    return b"".join(one.split()) == b"".join(other.split())


def _is_spacing(hunk: Hunk, base: Sequence[bytes]) -> bool:
    return is_same_but_for_spacing(b"".join(base[hunk.start : hunk.end]), b"".join(hunk.lines))


def _slid_down(hunk: Hunk, base: Sequence[bytes], limit: int) -> Hunk:
    start, end, lines = hunk
    if not lines:
        while end < limit and base[start] == base[end]:
            start, end = start + 1, end + 1
    elif start == end:
        while end < limit and base[end] == lines[0]:
            start, end, lines = start + 1, end + 1, (*lines[1:], lines[0])
    return Hunk(start, end, lines)
