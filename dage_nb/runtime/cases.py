"""What a child of a map is given besides its item: a combination of the grid, and a sample."""

from typing import NamedTuple

from dage_nb.flow.experiments import Choice
from dage_nb.runtime.context import RunLocal
from dage_nb.runtime.job import Job


class Case(NamedTuple):
    position: int  # of its item
    combination: dict[str, Choice]
    sample: int
    is_data: bool  # its item comes from a table, a series or an array


CASES = RunLocal(lambda _: dict[Job, Case]())
CUT_SHORT = RunLocal(lambda _: list[Job]())  # the maps of which --limit has left items out


def case_of(job: Job) -> Case | None:
    """That of the job, or of the map's child that it is a branch or a helper of."""
    cases = CASES.of(job.run)
    if job in cases:
        return cases[job]
    levels = (level for level in job.lineage() if level.scope is job.scope) if cases else ()
    return next((cases[level] for level in levels if level in cases), None)


def sample_of(job: Job) -> int:
    """Which repeat it belongs to, from 0. The nodes of a repeated sub-flow have one too."""
    cases, number, stride = CASES.of(job.run), 0, 1
    while parent := job.parent:
        if parent.node.samples and job in cases:
            number += stride * cases[job].sample
            stride *= parent.node.samples
        job = parent
    return number
