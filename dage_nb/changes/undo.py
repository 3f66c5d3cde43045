"""Takes work back, or puts it in place again, in one landing. Callers hold the workspace's lock."""

import contextlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from dage_nb.changes.change_set import ChangeSet, Edit
from dage_nb.changes.fate import Fate, fate_of
from dage_nb.changes.landing import land
from dage_nb.changes.layers import layers_of
from dage_nb.changes.ledger import Entry, Ledger, TakingBack, Work, Works
from dage_nb.changes.merging import merge
from dage_nb.flow.phrases import listed
from dage_nb.flow.problems import FlowError
from dage_nb.workspace.git import GitError, MergeConflict
from dage_nb.workspace.snapshots import LARGE_BYTES
from dage_nb.workspace.states import LARGEST_STORED_BYTES, holds, printable


class FilesUnchanged(FlowError):
    """A change could not be taken back or put in place, and no file was touched."""


class EditsInTheWay(FilesUnchanged):
    """Someone has since edited the same lines of these files."""

    def __init__(self, files: Sequence[str]) -> None:
        self.files = [printable(name) for name in files]
        super().__init__(
            f"{listed(self.files, 20)}: the same lines have been edited since, so no file was "
            "changed. Put those lines back, and try again."
        )


class TakenBack(NamedTuple):
    works: list[Work]  # those that were asked for, and those that had to go with them
    landed: ChangeSet  # what that did to the files
    left: dict[str, str]  # the files that stay as they are, each with the reason
    maybe_saved: list[str]  # those that changed while a node worked in the workspace itself
    kept: Path | None  # the folder that has those as they were

    def remarks(self, way_back: str) -> list[str]:
        """What the user has to know beyond that it was done."""
        said = []
        for reason in dict.fromkeys(self.left.values()):
            names = [printable(path) for path in self.left if self.left[path] == reason]
            said.append(f"Not taken back, as {reason}: {listed(names, 20)}.")
        if self.maybe_saved:
            names = [printable(path) for path in self.maybe_saved]
            copies = f", and each small file is also in {self.kept}" if self.kept else ""
            said.append(
                f"That includes what changed in {listed(names, len(names))} while a node worked in "
                f"your folder. If you saved any of it, `{way_back}` brings it back{copies}."
            )
        return said


def take_back(
    ledger: Ledger, wanted: Works, others: Sequence[Work], cause: TakingBack, run: str
) -> TakenBack:
    """Takes `wanted` back, with each later one of the `others` that changed the same lines.

    Raises FilesUnchanged.
    """
    # What changed while a gate ran is likelier the user's, and goes only where it is in the way.
    if gates := [work for work in wanted if work.is_gate and any(not w.is_gate for w in wanted)]:
        wanted = {work: change for work, change in wanted.items() if work not in gates}
        others = [*others, *(work for work in gates if work not in others)]
    order = {work.change: position for position, work in enumerate(ledger.works())}
    first = min((order.get(work.change, -1) for work in wanted), default=len(order))
    later = [work for work in others if order[work.change] > first and work not in wanted]
    left = _beyond_reach(ledger.root, wanted.values())
    paths = {path for change in wanted.values() for path in change.edits}

    def reversal(works: Works) -> list[ChangeSet]:
        newest_first = sorted(works, key=lambda work: -order.get(work.change, -1))
        return layers_of(works[work].without(left).reversed() for work in newest_first)

    def part_that_goes_along(work: Work) -> ChangeSet:
        findings = fate_of(ledger, work.change)
        there = (path for path in findings if findings[path].fate is not Fate.REVERTED)
        # A command's other files have nothing to do with it, and may be the user's saves.
        return ledger.change(work.change).only(p for p in there if work.by_agent or p in paths)

    def conflicts(works: Works) -> tuple[str, ...]:
        try:
            merge(ledger.store, ledger.root, reversal(works), closely=True)
        except MergeConflict as conflict:
            return conflict.files
        return ()

    try:
        chosen = dict(wanted)
        while later and (files := conflicts(chosen)):
            in_the_way = [
                w for w in later if w not in chosen and ledger.change(w.change).only(files)
            ]
            if not in_the_way:
                raise EditsInTheWay(files)
            chosen |= {work: part_that_goes_along(work) for work in in_the_way}
            paths |= {path for work in in_the_way for path in chosen[work].edits}
        for work in [work for work in chosen if work not in wanted]:
            fewer = {other: chosen[other] for other in chosen if other != work}
            if not conflicts(fewer):  # of those that share a file, only some share its lines
                chosen = fewer
        whole = [w for w in chosen if w in wanted or chosen[w] == ledger.change(w.change)]
        whole += [work for work in chosen if work.by_agent and work not in whole]
        entry = Entry(cause=cause, run=run, about=tuple(work.change for work in whole))
        landed = land(ledger, reversal(chosen), entry, closely=True)
    except MergeConflict as conflict:
        raise EditsInTheWay(conflict.files) from None
    except (GitError, OSError) as error:
        raise FilesUnchanged(f"{error}, so no file was changed.") from None
    in_place = {path for work in chosen if work.in_place for path in chosen[work].edits}
    maybe_saved = landed.only(in_place)
    kept = _keep_copies(ledger, maybe_saved, entry)
    return TakenBack(list(chosen), landed, left, list(maybe_saved.files), kept)


def put_in_place(ledger: Ledger, changes: Sequence[str], head: str | None) -> ChangeSet:
    """Lands what the files lack of these changes, and returns what that did.

    Raises FilesUnchanged.
    """
    entry = Entry(cause="apply", about=tuple(changes), head=head)
    try:
        try:
            return land(ledger, layers_of(_missing_parts(ledger, changes)), entry, closely=True)
        except MergeConflict:
            # Where two additions meet, only the undo itself knows which of them stood first.
            if undone := _undone_by(ledger, changes):
                with contextlib.suppress(MergeConflict):
                    return land(ledger, [undone.reversed()], entry, closely=True)
            raise
    except MergeConflict as conflict:
        raise EditsInTheWay(conflict.files) from None
    except (GitError, OSError) as error:
        raise FilesUnchanged(f"{error}, so no file was changed.") from None


def _keep_copies(ledger: Ledger, undone: ChangeSet, entry: Entry) -> Path | None:
    """Writes the files as they were, under names that no test runner collects."""
    folder = Path(".dage", "kept", entry.id)
    copies = [
        (ledger.root / folder / f"{path.replace('../', '_/')}.kept", edit.before)
        for path, edit in undone.edits.items()
        if edit.before and edit.before.size <= LARGE_BYTES
    ]
    with contextlib.suppress(GitError, OSError):  # the store has them all the same
        ledger.store.copy_out(copies)
        return folder if copies else None
    return None


def _missing_parts(ledger: Ledger, changes: Sequence[str]) -> list[ChangeSet]:
    parts, missing = [], set[str]()
    stored = [ledger.change(change) for change in changes]
    for number, change in enumerate(changes):
        for path, finding in fate_of(ledger, change).items():
            later = (other.edits[path] for other in stored[number + 1 :] if path in other.edits)
            if not finding.is_in_files and not any(_left(ledger.root, path, e) for e in later):
                missing.add(path)
        parts.append(stored[number].only(missing))  # later edits of such a file rest on it
    return parts


def _left(root: Path, path: str, edit: Edit) -> bool:
    return holds(root / path, edit.after)


def _undone_by(ledger: Ledger, changes: Sequence[str]) -> ChangeSet | None:
    """What the last undo of just these changes did."""
    for entry in reversed(ledger.entries()):
        if not set(entry.about).isdisjoint(changes):
            is_undo = entry.cause in ("undo", "reject", "replace") and {*entry.about} == {*changes}
            return ledger.change(entry.change) if is_undo and entry.change else None
    return None


def _beyond_reach(root: Path, changes: Iterable[ChangeSet]) -> dict[str, str]:
    """The files that no merge could restore, which must not keep the others from it."""
    left, last = {}, dict[str, Edit]()
    for change in changes:
        last |= change.edits
        for path, (before, _) in change.edits.items():
            if before and not before.is_stored:
                left[path] = "too large to have been stored"
    for path, (_, after) in last.items():
        if after and not os.path.lexists(f"{root}/{path}"):
            left[path] = "moved or deleted since"
        elif after and (after.size > LARGEST_STORED_BYTES or not after.is_stored):
            if not holds(root / path, after):
                left[path] = "changed since and too large to merge"
    return left
