"""Says what `--limit` left out of each map, and what that would take."""

from collections.abc import Iterable
from typing import NamedTuple

from dage_nb.flow.graph import reachable
from dage_nb.flow.phrases import counted, dollars, duration
from dage_nb.reuse.state import job_figures
from dage_nb.runtime.context import RunLocal
from dage_nb.runtime.job import Job


class _Rest(NamedTuple):
    """What a whole run of a map would add."""

    growth: float  # its items then, for each that it had now
    cost_usd: float
    tokens: float
    seconds: float


_RESTS = RunLocal(lambda _: dict[Job, _Rest]())


def warn_of_rest(job: Job, children: list[Job], left_out: int, at_once: int | None) -> None:
    """A map over the results of one that was cut short is taken to grow in step with that."""
    rests = _RESTS.of(job.run)
    source = _cut_source(job) if rests else None
    if not children or not (left_out or source):
        return
    total = round((len(children) + left_out) * (rests[source].growth if source else 1))
    more = total - len(children)
    if not more:
        return
    ran = [job_figures(one) for one in children if one.outcome.status in ("success", "failed")]
    rest = rests[job] = _Rest(
        total / len(children),
        _mean(one.cost_usd for one in ran) * more,
        _mean(one.tokens for one in ran) * more,
        _mean(one.seconds for one in ran) * more / min(at_once or more, more),
    )
    share = f"its {counted(total, 'item')}"
    if source:
        share = f'about {counted(total, "item")}, since "{source.name}" was cut short'
    note = f'this run is partial: "{job.name}" ran {len(children):,} of {share}.'
    if words := _in_words([rest]):
        note += f" The other {more:,} would take about {words}."
    if len(rests) > 1 and (words := _in_words(list(rests.values()))):
        note += f" With the maps before it, the rest would take about {words}."
    job.run.warn(note, job.name)


def _cut_source(job: Job) -> Job | None:
    """Of the maps that its list comes from, directly or not, the one that would grow most."""
    jobs, rests = job.scope.jobs, _RESTS.of(job.run)
    lists = (ref for key, ref in jobs[job.home].node.references if key in ("over", "grid"))
    read = [ref.name for ref in lists if ref.root == "nodes" and ref.name in jobs]
    sources = (jobs[name] for name in reachable(read, lambda name: jobs[name].node.upstream))
    return max(
        (one for one in sources if one in rests), key=lambda one: rests[one].growth, default=None
    )


def _mean(figures: Iterable[float | None]) -> float:
    known = [figure for figure in figures if figure is not None]
    return sum(known) / len(known) if known else 0


def _in_words(rests: list[_Rest]) -> str:
    parts = []
    if cost := sum(rest.cost_usd for rest in rests):
        parts.append(dollars(cost))
    if tokens := sum(rest.tokens for rest in rests):
        parts.append(f"{tokens:,.0f} tokens")
    if seconds := sum(rest.seconds for rest in rests):
        parts.append(duration(seconds))
    return ", ".join(parts)
