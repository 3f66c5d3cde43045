"""Says whether a map's scores in two runs differ by more than noise."""

import re
from collections import Counter, defaultdict
from statistics import fmean

from dage_nb.comparison.stored_run import StoredRun
from dage_nb.data.readings import figure
from dage_nb.data.statistics import differences_of, is_gain, mean_of
from dage_nb.engine.events import MapScored
from dage_nb.flow.phrases import counted

_SAMPLE = re.compile(r" ?_sample=\d+$")
_TAIL = 0.025


def compared_scores(old: StoredRun, new: StoredRun, was: str, now: str) -> tuple[str, str] | None:
    """The two sides of the difference, with a line for each combination. None, if there is none."""
    before, after = old.state.scores.get(was), new.state.scores.get(now)
    if not before or not after:
        return None
    olds, news = _by_combination(old, before), _by_combination(new, after)
    shared = [label for label in news if label in olds and olds[label] != news[label]]
    if not shared:
        return None
    tail = _TAIL / len(news)  # or one of many combinations would differ by chance
    lines = [_lines(label, olds[label], news[label], after.pick, tail) for label in shared]
    return "\n".join(line for line, _ in lines), "\n".join(line for _, line in lines)


def _by_combination(run: StoredRun, scored: MapScored) -> dict[str, dict[str, float]]:
    """The mean score of each item, which is known by its value and not by its place."""
    found = defaultdict[str, dict[str, list[float]]](lambda: defaultdict(list))
    repeats = Counter[tuple[str, str]]()
    for name, score in scored.rows.items():
        info = run.state.nodes[name].info
        repeats[info.item, info.variant] += 1  # long items may begin alike
        item = f"{info.item} {repeats[info.item, info.variant]}" if info.item else info.variant
        found[_SAMPLE.sub("", info.variant)][item].append(score)
    return {
        label: {item: fmean(scores) for item, scores in items.items()}
        for label, items in found.items()
    }


def _lines(
    label: str, old: dict[str, float], new: dict[str, float], pick: str, tail: float
) -> tuple[str, str]:
    head = f"{label}: " if label else ""
    if len(items := [item for item in new if item in old]) < 2:
        means = (figure(fmean(one.values())) for one in (old, new))
        return (
            f"{head}{next(means)}",
            f"{head}{next(means)}, with too few rows in common to compare",
        )
    before, after = ([one[item] for item in items] for one in (old, new))
    rises = differences_of(before, after)
    change, verdict = mean_of(rises, tail), "within noise"
    if is_gain(rises, tail) or is_gain(differences_of(after, before), tail):
        is_better = (change.mean < 0) == (pick == "min")
        verdict = f"{'better' if is_better else 'worse'} by more than noise"
    interval = f"{change.low:+.3g} to {change.high:+.3g}, on {counted(len(items), 'shared row')}"
    said = f"{figure(fmean(after))}, {verdict}: {change.mean:+.3g} ({interval})"
    return f"{head}{figure(fmean(before))}", f"{head}{said}"
