"""The patch of what jobs of the current run have done to the files."""

from collections.abc import Iterator

from dage_nb.runtime.job import Job
from dage_nb.runtime.result import NodeFailure


def diff_of(*jobs: Job) -> str:
    """One redacted patch for these ended jobs, with their items, sub-flows and repairs."""
    from dage_nb.undo.patch import combined_patch  # a flow of commands starts sooner
    from dage_nb.workspace.git import GitError

    run, stored = jobs[0].run, [one for job in jobs for one in _stored_work(job)]
    try:
        if all(changes for changes, _ in stored):
            ids = (change for changes, _ in stored for change in changes)
            patch = combined_patch(run.workspace.store, ids, run.secrets)
        else:  # a result of the first release has only its patches
            patch = b"".join(
                (run.folder / name).read_bytes() for _, names in stored for name in names
            )
    except (GitError, OSError) as error:
        raise NodeFailure(f'the diff of "{jobs[0].name}" can\'t be read: {error}') from None
    return patch.decode(errors="replace")


def _stored_work(job: Job) -> Iterator[tuple[tuple[str, ...], tuple[str, ...]]]:
    """For it and each of its parts that changed a file, the change sets' ids and the patches."""
    node = job.run.state.nodes[job.name]
    receipt = (node.end.receipt if node.end else None) or {}
    if receipt.get("changes") or receipt.get("patches"):
        yield receipt.get("changes", ()), receipt.get("patches", ())
    elif node.change and node.change.change:  # it failed, or has yet to end
        yield (node.change.change,), (node.change.patch,) if node.change.patch else ()
    for child in job.children:
        if child.sandbox is job.sandbox and child.origin != "rework":
            yield from _stored_work(child)
