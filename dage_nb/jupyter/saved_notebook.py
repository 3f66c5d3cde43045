"""Without our extension, the saved file is all that the kernel can see of its notebook."""

from collections.abc import Collection, Iterator
from functools import lru_cache
from pathlib import Path

from dage_nb.dashboard.text import name_list
from dage_nb.flow.problems import FlowError, Place, Problem
from dage_nb.formats.cell import split_cell
from dage_nb.formats.cell_edits import read_edits
from dage_nb.formats.notebook import code_cells
from dage_nb.jupyter.cell_history import CellRecord, History


def disagreements(
    path: str, history: History, running: str, nodes: Collection[str]
) -> list[Problem]:
    """Where the saved notebook differs from what ran. `nodes` are those that the flows hold.

    A cell that has run since the last save is newer than the file, and is not compared.
    """
    try:
        saved_at = Path(path).stat().st_mtime
        saved = _cells_of(path, saved_at)
    except (OSError, FlowError):
        return []
    by_id = {cell_id: (number, text) for number, cell_id, text in saved}
    numbers = {text: number for number, _, text in saved}  # VS Code's ids are not the file's

    def place_of(cell_id: str) -> int | None:
        return by_id[cell_id][0] if cell_id in by_id else numbers.get(_text(history[cell_id]))

    def compare() -> Iterator[tuple[str, str]]:
        for cell_id, record in history.items():
            held = [name for name in record.names if name in nodes]
            followed = [one.node for one in record.follow_ups]
            if not set(followed) <= set(nodes):
                continue
            if record.time > saved_at or not (held or (record.edits and not record.names)):
                continue
            what = name_list(held or record.contents, 5) or "what it did"
            if cell_id in by_id and by_id[cell_id][1] not in ("", _text(record)):
                yield (
                    record.label,
                    f"it has been edited, and the flow has {what} as it last ran. Run it.",
                )
            elif _text(record) not in numbers:
                fix = f" Run it, or use `%dage rm {' '.join(held[:5])}`." if held else ""
                if followed:
                    fix = f" Run it, or use `%dage rm {followed[0]}` and run that node's cells."
                yield record.label, f"it is gone or changed, and the flow still has {what}.{fix}"
        places = [place for cell_id in history if (place := place_of(cell_id))]
        end = (place_of(running) if running in history else None) or max(places, default=0)
        ran = {_text(record) for record in history.values()}
        for number, cell_id, text in saved:
            own = history.get(cell_id)
            is_known = text in ran or (own and (own.edits or own.time > saved_at))
            if number < end and not is_known and _has_edits(text):
                yield f"cell {number}", "it has not been run, so the flow lacks it. Run it."

    return [Problem(Place(label), f"in the saved notebook, {cause}") for label, cause in compare()]


def saved_order(path: str, history: History, since: float) -> dict[str, int]:
    """The place of each cell that has run, if the notebook has been saved after that time."""
    try:
        saved_at = Path(path).stat().st_mtime
        saved = _cells_of(path, saved_at) if saved_at > since else []
    except (OSError, FlowError):
        return {}
    by_text = {text: number for number, _, text in saved}  # VS Code's ids are not the file's
    places = {key: by_text[_text(one)] for key, one in history.items() if _text(one) in by_text}
    return places | {cell_id: number for number, cell_id, _ in saved}


def _text(record: CellRecord) -> str:
    return record.source.strip()


def _has_edits(text: str) -> bool:
    try:
        return bool(split_cell(text) or read_edits(text, "", ""))
    except FlowError:
        return True


@lru_cache(maxsize=1)
def _cells_of(path: str, _saved_at: float) -> list[tuple[int, str, str]]:
    cells = code_cells(Path(path).read_bytes(), path)
    return [(number, cell_id, text.strip()) for number, cell_id, text in cells]
