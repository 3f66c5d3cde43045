"""Works out which changes of the stored runs are in place, going by the records alone."""

import math
from pathlib import Path
from typing import NamedTuple

from dage_nb.store.history import History, Work
from dage_nb.store.undo_log import Entry, read_undo_log


class Standing(NamedTuple):
    """The user may have reverted any of these by hand, which only the files can tell."""

    in_place: list[Work]  # in the order that they landed, each under its latest node
    set_aside: set[str]  # the changes that `fresh` took back


def standing_work(history: History, workspace: Path, until: float = math.inf) -> Standing:
    """The state of all flows' changes at that time, or now."""
    known: dict[str, Work] = {}
    in_place: dict[str, None] = {}
    set_aside: set[str] = set()
    steps: list[Work | Entry] = [*history.works(), *read_undo_log(workspace)]
    for step in sorted((one for one in steps if one.time <= until), key=lambda one: one.time):
        if isinstance(step, Work):
            if not step.is_reused:
                in_place.pop(step.change, None)
            known[step.change], in_place[step.change] = step, None
            set_aside.discard(step.change)
            continue
        for change in step.changes:
            set_aside.discard(change)
            if step.action == "apply":
                in_place[change] = None
            else:
                in_place.pop(change, None)
                set_aside.update([change] * (step.action == "fresh"))
    return Standing([known[change] for change in in_place if change in known], set_aside)
