"""Which stored changes an undo, a rejection or `fresh` has taken back."""

from dage_nb.reuse.state import HISTORY
from dage_nb.runtime.context import RunContext, RunLocal
from dage_nb.store.undo_log import FILE, read_undo_log
from dage_nb.undo.standing import standing_work

_BY_LOG_SIZE = RunLocal(
    lambda _: dict[int, dict[str, float]]()
)  # the run itself may add to the log


def taken_back(run: RunContext) -> dict[str, float]:
    """Their ids, each with the time. One that was applied or made again since is not among them."""
    log, known = run.root / FILE, _BY_LOG_SIZE.of(run)
    if not log.exists():
        return {}
    if (size := log.stat().st_size) not in known:
        in_place = {work.change for work in standing_work(HISTORY.of(run), run.root).in_place}
        last = {change: entry for entry in read_undo_log(run.root) for change in entry.changes}
        known.clear()
        known[size] = {
            change: entry.time
            for change, entry in last.items()
            if entry.action != "apply" and change not in in_place
        }
    return known[size]
