"""Finds an edit in a text that has been edited again, by where its lines stand."""

from collections.abc import Iterator, Sequence
from enum import Enum

from dage_nb.changes.hunks import Hunk, hunks_between


class Fate(Enum):
    PRESENT = "present"  # whole, perhaps beside other edits
    BUILT_ON = "built on"  # its own lines have been edited further
    COMMITTED = "committed"
    REVERTED = "reverted"
    UNKNOWN = "unknown"  # part of it is gone, or there is no telling


def fate_in_text(before: bytes, after: bytes, form: bytes, now: bytes) -> Fate:
    """What has become of the edit from `before` to `after`.

    `form` is the text as later nodes that built on the edit left it, or else `after`. It is the
    base of a three-way comparison between taking the edit back and what has happened since.
    """
    only_line_ends = before.splitlines() == after.splitlines()
    old, new, base, current = (t.splitlines(only_line_ends) for t in (before, after, form, now))
    reversal = hunks_between(base, old)
    if form != after:
        reversal = list(_within(hunks_between(old, new), reversal))
    since = hunks_between(base, current)
    fates = {_fate_of(hunk, [b for b in since if b.touches(hunk)], base) for hunk in reversal}
    if fates <= {Fate.PRESENT}:
        return Fate.PRESENT
    if fates <= {Fate.PRESENT, Fate.BUILT_ON}:
        return Fate.BUILT_ON
    return Fate.REVERTED if fates == {Fate.REVERTED} else Fate.UNKNOWN


def _within(edit: list[Hunk], reversal: list[Hunk]) -> Iterator[Hunk]:
    """The hunks of the reversal that restore lines which the edit itself had changed."""
    shift = 0
    for hunk in reversal:
        restored = Hunk(hunk.start + shift, hunk.start + shift + len(hunk.lines), ())
        shift += len(hunk.lines) - (hunk.end - hunk.start)
        if any(map(restored.touches, edit)):
            yield hunk


def _fate_of(reversal: Hunk, near: list[Hunk], base: Sequence[bytes]) -> Fate:
    """Judges one hunk of the edit by the later hunks that touch it."""
    if reversal in near:
        return Fate.REVERTED
    old_lines = _filled(reversal.lines)
    if reversal.start == reversal.end:  # the edit only deleted here
        back = old_lines & _filled([line for hunk in near for line in hunk.lines])
        return Fate.PRESENT if not back else Fate.REVERTED if back == old_lines else Fate.UNKNOWN
    over = [hunk for hunk in near if hunk.overlaps(reversal)]
    if not over:
        is_cut_off = any(_cuts_off(hunk, reversal, base) for hunk in near)
        return Fate.UNKNOWN if is_cut_off else Fate.PRESENT
    put = _filled([line for hunk in over for line in hunk.lines])
    changed = {number for hunk in over for number in range(hunk.start, hunk.end)}
    kept = _filled([base[n] for n in range(reversal.start, reversal.end) if n not in changed])
    if not kept and (old_lines <= put if old_lines else not put):
        return Fate.REVERTED
    reaches_beyond = any(hunk.start < reversal.start or hunk.end > reversal.end for hunk in over)
    return Fate.UNKNOWN if reaches_beyond or old_lines & put else Fate.BUILT_ON


def _cuts_off(later: Hunk, own: Hunk, base: Sequence[bytes]) -> bool:
    """Whether a new paragraph now parts the lines from the next, as a decorator from its def."""
    if not later.start == later.end == own.end < len(base):
        return False
    were_together = base[own.end - 1].strip() and base[own.end].strip()
    return bool(were_together) and any(not line.strip() for line in later.lines)


def _filled(lines: Sequence[bytes]) -> set[bytes]:
    return {line for line in lines if line.strip()}
