"""Which earlier turns an agent's job goes on from."""

from dage_nb.runtime.context import RunLocal
from dage_nb.runtime.job import Job

_EARLIER_TURNS = RunLocal(lambda _: dict[Job, tuple[Job, ...]]())


def turns_before(job: Job) -> tuple[Job, ...]:
    """The jobs of the earlier turns, oldest first. There are none unless it is a follow-up."""
    return _EARLIER_TURNS.of(job.run).get(job, ())


def continue_from(job: Job, previous: Job) -> None:
    """Makes the job the turn after `previous`."""
    _EARLIER_TURNS.of(job.run)[job] = (*turns_before(previous), previous)
