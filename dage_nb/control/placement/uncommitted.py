"""The changes that wait for a gate to pass and commit them, under `auto_commit`."""

from typing import TYPE_CHECKING

from dage_nb.runtime.context import RunLocal
from dage_nb.runtime.job import Job

if TYPE_CHECKING:
    from dage_nb.changes.commits import Work

UNCOMMITTED = RunLocal(lambda _: list[tuple[Job, "Work"]]())  # in the order that they landed


def commits(job: Job) -> bool:
    """Whether the job's changes are to be committed."""
    return bool(job.run.settings.auto_commit) and not job.sandbox


def await_commit(job: Job, work: "Work") -> None:
    if work and commits(job):
        UNCOMMITTED.of(job.run).append((job, work))
