"""The one notice that says how the flow changed when it was brought into line."""

from collections.abc import Iterable, Mapping, Sequence

from dage_nb.dashboard.text import name_list
from dage_nb.flow.document import Document
from dage_nb.formats.cell_edits import Edit
from dage_nb.jupyter.cell_history import follow_ups_in

_MOST_NAMED = 10


class Notice:
    def __init__(self) -> None:
        self._before: dict[str, object] = {}
        self._after: dict[str, object] = {}
        self._left_out: list[str] = []
        self._followed_up: set[str] = set()

    def cell_changed(self, before: Sequence[Edit], after: Sequence[Edit]) -> None:
        """What only moved from one cell to another goes unmentioned."""
        self._before |= _contents(before)
        self._after |= _contents(after)
        self._followed_up |= {one.node for one in follow_ups_in([*before, *after])}

    def cells_moved(self, then: Document, now: Document, known: Iterable[str]) -> None:
        """Adds the differences that no edit explains. The user has run the `known` nodes since."""
        explained = {*self._before, *self._after, *self._left_out, *self._followed_up, *known}
        self._before |= {k: v for k, v in then.nodes.items() if k not in explained}
        self._after |= {k: v for k, v in now.nodes.items() if k not in explained}

    def left_out(self, names: Iterable[str]) -> None:
        self._left_out += names

    def names(self) -> list[str]:
        """Of all that differs."""
        either = {**self._before, **self._after}
        return [k for k in either if self._before.get(k, self) != self._after.get(k, self)]

    def __str__(self) -> str:
        before, after = self._before, self._after
        groups = {
            "Read again": [k for k in after if k in before and before[k] != after[k]],
            "Added": [k for k in after if k not in before],
            "Dropped": [k for k in before if k not in after],
            "In no run of this notebook": list(dict.fromkeys(self._left_out)),
        }
        parts = [
            f"{title}: {name_list(keys, _MOST_NAMED)}." for title, keys in groups.items() if keys
        ]
        return " ".join(["The flow follows the notebook.", *parts]) if parts else ""


def between(then: Document, now: Document) -> Notice:
    notice = Notice()
    notice.cell_changed([Edit("define", (), then)], [Edit("define", (), now)])
    return notice


def _contents(edits: Iterable[Edit]) -> Mapping[str, object]:
    """Each thing that the edits do, under the name that the notice gives it."""
    contents: dict[str, object] = {}
    for edit in edits:
        if not edit.defined:
            contents[f"`{' '.join(('%dage', edit.verb, *edit.words))}`"] = None
            continue
        contents |= edit.defined.nodes
        if follow_up := edit.defined.follow_up:
            contents[follow_up.label] = follow_up.message
        for key, value in edit.defined.settings.items():
            if key in ("vars", "defaults") and isinstance(value, dict):
                contents |= {f"`{key}.{name}`": inner for name, inner in value.items()}
            else:
                contents[f"`{key}`"] = value
    return contents
