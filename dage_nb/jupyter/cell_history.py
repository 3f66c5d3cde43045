"""What each cell did to the flows, when the kernel last ran or read it."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from dage_nb.flow.document import FollowUp
from dage_nb.formats.cell_edits import Edit

OUTSIDE = ""  # stands for the id of code that is in no cell, such as a console's or a callback's


@dataclass
class CellRecord:
    source: str
    label: str
    edits: list[Edit] = field(default_factory=list)
    is_computed: bool = False  # Python made edits that its text doesn't show
    time: float = field(default_factory=time.time)

    @property
    def names(self) -> list[str]:
        return names_in(self.edits)

    @property
    def follow_ups(self) -> list[FollowUp]:
        return follow_ups_in(self.edits)

    @property
    def contents(self) -> list[str]:
        """Its nodes and follow-ups, as a notice names them."""
        return [*self.names, *(one.label for one in self.follow_ups)]


def names_in(edits: list[Edit]) -> list[str]:
    """The nodes that these edits define."""
    return [name for edit in edits if edit.defined for name in edit.defined.nodes]


def follow_ups_in(edits: Iterable[Edit]) -> list[FollowUp]:
    return [edit.defined.follow_up for edit in edits if edit.defined and edit.defined.follow_up]


def nodes_touched(edits: list[Edit]) -> list[str]:
    """The nodes that these edits define or follow up."""
    return [*names_in(edits), *(one.node for one in follow_ups_in(edits))]


History = dict[str, CellRecord]  # by the cell's id


class Renames(dict[str, str]):
    """The present name of each node whose cell has renamed it."""

    def note(self, before: CellRecord | None, after: CellRecord) -> None:
        old, new = set(before.names if before else ()), set(after.names)
        if len(old - new) == len(new - old) == 1:
            (was,), (now,) = old - new, new - old
            self.update({name: now for name, later in self.items() if later == was}, **{was: now})
