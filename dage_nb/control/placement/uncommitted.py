"""The changes that wait for a gate to pass and commit them, under `auto_commit`."""

from dage_nb.runtime.context import RunLocal
from dage_nb.runtime.job import Job

UNCOMMITTED = RunLocal(lambda _: list[tuple[Job, bytes]]())  # patches, in the order they landed


def commits(job: Job) -> bool:
    """Whether the job's changes are to be committed."""
    return bool(job.run.settings.auto_commit) and not job.sandbox


def await_commit(job: Job, patch: bytes) -> None:
    if patch and commits(job):
        UNCOMMITTED.of(job.run).append((job, patch))
