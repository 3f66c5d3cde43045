"""Warnings about a result, which are given again when it is reused: it is no surer then."""

from dage_nb.reuse.state import receipt_of
from dage_nb.runtime.job import Job

_MOST_KEPT = 10


def warn_of_result(job: Job, message: str) -> None:
    """Warns in the job's name, and keeps the warning with its result."""
    message = job.run.secrets.hide_pieces(message)  # a receipt is stored as it is
    if (receipt := receipt_of(job)) and message not in receipt.doubts:
        receipt.doubts = (*receipt.doubts, message)[:_MOST_KEPT]
    warn_once(job, message)


def repeat_doubts(job: Job) -> None:
    for message in receipt.doubts if (receipt := receipt_of(job)) else ():
        warn_once(job, message)


def warn_once(job: Job, message: str) -> None:
    """Warns in the name of the job or, for an item, of its map, which may have thousands."""
    whole = job.parent if job.parent and job.parent.node.expands == "map" else job
    job.run.warn(f'"{whole.name}": {message}', whole.name)
