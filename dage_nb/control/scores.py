"""Scores a map's answers with its `metric`, and sums them up for each combination of its grid."""

import math
import numbers
import runpy
import traceback
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from dage_nb.data.frames import Column, extended
from dage_nb.data.statistics import score_of, ties
from dage_nb.data.text import plain
from dage_nb.engine import events as ev
from dage_nb.flow.phrases import counted, one_line
from dage_nb.flow.problems import DageError
from dage_nb.flow.references import Template
from dage_nb.flow.search_keys import FUNCTION_IN_FILE
from dage_nb.reuse.state import job_figures, receipt_of
from dage_nb.runtime.cases import CASES
from dage_nb.runtime.context import RunLocal
from dage_nb.runtime.job import Job
from dage_nb.runtime.references import Resolver, value_of
from dage_nb.runtime.result import NO_VALUE, NodeFailure

Metric = Callable[[Any, Any], object]

_OWN_COLUMNS = {"score": float, "low": float, "high": float, "n": int, "failed": int}
_OWN_COLUMNS |= {"tokens": int, "cost_usd": float, "tied": bool}
_METRICS = RunLocal(lambda _: dict[Job, Metric]())
_SCORES = RunLocal(lambda _: dict[Job, float | NodeFailure]())  # the metric sees each answer once


class Scored(NamedTuple):
    labels: dict[str, Any]  # of the combination
    summary: ev.Score


def sign_of(job: Job) -> int:
    """What makes the node's scores such that higher is better."""
    return -1 if job.node.pick == "min" else 1


def metric_of(job: Job) -> Metric:
    """Raises NodeFailure."""
    known, metric = _METRICS.of(job.run), job.node.metric
    if job not in known:
        if isinstance(metric, Template):
            found = FUNCTION_IN_FILE.fullmatch(metric.source)
            metric = _from_file(job, found[1], found[2]) if found else Resolver(job).live(metric)
        if not callable(metric):
            kind = type(metric).__name__
            raise NodeFailure(f"its `metric` is a {kind}, and not a function of (row, answer)")
        known[job] = metric
    return known[job]


def _from_file(job: Job, path: str, name: str) -> object:
    try:
        defined = runpy.run_path(str(job.run.root / path))
    except (Exception, SystemExit) as error:
        raise NodeFailure(f"metric: {path} can't be run: {error!r}") from None
    if name not in defined:
        raise NodeFailure(f'metric: {path} defines no "{name}"')
    return defined[name]


def row_scores(job: Job, rows: Sequence[Job]) -> list[float | None]:
    """None for a row that has not ended. One that failed gets the worst score, and so counts.

    Blocks, and raises NodeFailure.
    """
    own = [_score(job, row) if row.result and row.result.ok else None for row in rows]
    seen = [score for score in own if isinstance(score, float)]
    if job.node.pick == "min":
        worst = max([1.0, *seen])
    else:
        worst = min([0.0, *seen])
    return [
        score if isinstance(score, float) else worst if row.result else None
        for row, score in zip(rows, own, strict=True)
    ]


def _score(job: Job, row: Job) -> float | NodeFailure:
    known, metric = _SCORES.of(job.run), metric_of(job)
    if row not in known:
        if row.outcome.remote:
            row.outcome.remote.bring(row.name, row.outcome)
        item = Resolver(row).combination() if row.item is NO_VALUE else row.item
        try:
            score = plain(metric(item, value_of(row)))
            if not isinstance(score, numbers.Real) or not math.isfinite(score):
                raise ValueError(f"it returned {one_line(repr(score), 60)}, which is no number")
            known[row] = float(score)
        except Exception as error:
            known[row] = NodeFailure(one_line(repr(error), 200), traceback.format_exc())
    return known[row]


def check_metric(job: Job, rows: Sequence[Job]) -> None:
    """Raises NodeFailure if the metric took no answer, and warns if it refused some."""
    known = _SCORES.of(job.run)
    scored = [row for row in rows if row in known]
    refused = {row: one for row in scored if isinstance(one := known[row], NodeFailure)}
    if not refused:
        return
    row, failure = next(iter(refused.items()))
    example = f'as on "{row.name}": {failure}'
    if len(refused) == len(scored):
        raise NodeFailure(f"its `metric` failed on every answer, {example}", failure.error)
    some = f"{counted(len(refused), 'answer')}, which get the worst score"
    job.run.warn(f'the `metric` of "{job.name}" failed on {some}, {example}.', job.name)


def summaries(job: Job, rows: Sequence[Job]) -> list[Scored]:
    """One for each combination. Blocks, and raises NodeFailure."""
    cases, scores = CASES.of(job.run), dict(zip(rows, row_scores(job, rows), strict=True))
    samples = job.node.samples or 1
    for_each = sum(cases[row].position == 0 for row in rows)
    groups = defaultdict[int, list[Job]](list)
    for index, row in enumerate(rows):
        groups[index % for_each // samples].append(row)
    means = [_means_by_item(job, group, scores) for group in groups.values()]
    if not means or not all(means):
        return []
    shared = sorted(set.intersection(*map(set, means)))
    paired = [[sign_of(job) * own[unit] for unit in shared] for own in means]
    tied = ties(paired) if shared else [True] * len(means)
    return [
        _summary(job, group, [*own.values()], is_tied)
        for group, own, is_tied in zip(groups.values(), means, tied, strict=True)
    ]


def _means_by_item(job: Job, rows: list[Job], scores: dict[Job, float | None]) -> dict[int, float]:
    """Samples of one item are alike, so they count as one. Without items, each counts."""
    cases, by_unit = CASES.of(job.run), defaultdict[int, list[float]](list)
    for row in rows:
        if (score := scores[row]) is not None:
            case = cases[row]
            by_unit[case.sample if job.node.over is None else case.position].append(score)
    return {unit: fmean(own) for unit, own in by_unit.items()}


def _summary(job: Job, rows: list[Job], means: list[float], is_tied: bool) -> Scored:
    known = _SCORES.of(job.run)
    labels = {name: one.label for name, one in CASES.of(job.run)[rows[0]].combination.items()}
    figures = [_figures(row) for row in rows]
    tokens = [one for one, _ in figures if one is not None]
    costs = [one for _, one in figures if one is not None]
    mean, low, high = score_of(means)
    summary = ev.Score(
        " ".join(f"{name}={one_line(str(label), 40)}" for name, label in labels.items()),
        mean,
        low if math.isfinite(low) else None,
        high if math.isfinite(high) else None,
        n=len(means),
        failed=sum(bool(row.result) and not isinstance(known.get(row), float) for row in rows),
        tokens=sum(tokens) if tokens else None,
        cost_usd=sum(costs) if costs else None,
        tied=is_tied,
    )
    return Scored(labels, summary)


def _figures(row: Job) -> tuple[int | None, float | None]:
    if row.name in row.run.state.nodes:
        return job_figures(row)[:2]
    receipt = receipt_of(row)  # a forecast starts no items
    return receipt.figures[:2] if receipt and receipt.figures else (None, None)


def scored_event(job: Job, rows: Sequence[Job]) -> ev.MapScored:
    """Blocks, and raises NodeFailure."""
    scores = zip(rows, row_scores(job, rows), strict=True)
    by_name = {row.name: score for row, score in scores if score is not None}
    pick = "min" if job.node.pick == "min" else "max"
    return ev.MapScored(job.name, pick, tuple(one.summary for one in summaries(job, rows)), by_name)


def score_column(job: Job, rows: Sequence[Job]) -> Column:
    """Raises DageError."""
    try:
        return Column(row_scores(job, rows), float)
    except NodeFailure as failure:
        raise DageError(f'"{job.name}": {failure}.') from None


def scores_table(job: Job, rows: Sequence[Job]) -> Any:
    """Raises DageError."""
    if job.node.metric is None:
        raise DageError(f'"{job.name}" has no `metric`, so nothing scores its answers.')
    try:
        scored = summaries(job, rows)
    except NodeFailure as failure:
        raise DageError(f'"{job.name}": {failure}.') from None
    columns: dict[Hashable, Column] = {}
    for name in job.node.grid.axes if job.node.grid else ():
        free = f"{name}_grid" if name in _OWN_COLUMNS else name
        columns[free] = Column([one.labels[name] for one in scored])
    for name, kind in _OWN_COLUMNS.items():
        cells = [getattr(one.summary, name) for one in scored]
        columns[name] = Column(cells, None if kind is bool else kind)
    try:
        return extended(None, (), columns)
    except ImportError:
        raise DageError("a table of scores needs pandas or Polars. Install either.") from None
