"""Records the files that a node changed."""

from typing import TYPE_CHECKING

from dage_nb.control.placement.uncommitted import await_commit
from dage_nb.engine import events as ev
from dage_nb.reuse.state import receipt_of
from dage_nb.runtime.job import Job
from dage_nb.store.runs import file_stem, run_file

if TYPE_CHECKING:
    from dage_nb.workspace.changes import Change

_SHOWN_BYTES = 64_000


def record_change(job: Job, change: "Change", *, landed: bool, branch: str | None = None) -> None:
    from dage_nb.store.patches import without_secrets  # a flow of commands starts sooner

    run = job.run
    patch = without_secrets(change.patch, run.secrets)
    stored = f"patches/{file_stem(job.name)}.{job.attempts}.patch" if patch else None
    if stored:
        run_file(run.folder, stored).write_bytes(patch)
    job.aside = ""
    if landed:
        job.changed_files = tuple(sorted({*job.changed_files, *change.files}))
        job.changeset = "\n".join(filter(None, (job.changeset, change.stat.strip("\n"))))
        job.tracked = True
        if (receipt := receipt_of(job)) and stored:
            receipt.add_patch(change.patch, stored, by_agent=job.node.kind.calls_model)
            if patch != change.patch:
                receipt.flaw = "its changes hold a secret, which is never stored"
        await_commit(job, change.patch)
    elif stored:
        job.aside = f"on the branch {branch}" if branch else f"in {run.folder / stored}"
    files = job.changed_files if landed else change.files
    diff = patch[:_SHOWN_BYTES].decode(errors="replace")
    run.emit(ev.FilesChanged(job.name, files, diff, stored, branch, aside=not landed))
