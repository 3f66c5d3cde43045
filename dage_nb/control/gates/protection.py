"""A pass may not rest on an agent's change to the check.

If agents changed files that define it, the gate runs once more in a copy with them as they were.
"""

import contextlib
import os
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, NamedTuple

from dage_nb.engine import events as ev
from dage_nb.flow.check_tools import TOOLS
from dage_nb.flow.phrases import listed
from dage_nb.reuse.state import HISTORY
from dage_nb.runtime.job import Job
from dage_nb.runtime.references import Resolver
from dage_nb.runtime.result import Result
from dage_nb.store.runs import has_ledger_entries

if TYPE_CHECKING:
    from dage_nb.changes.change_set import ChangeSet
    from dage_nb.changes.ledger import Work

Check = Callable[[Job], Awaitable[Result]]

_SHOWN_PATCH_BYTES = 2000
# What pytest, unittest, Vitest and Jest say when they find nothing to run.
_FOUND_NO_TESTS = re.compile(
    r"^[= ]*(?:no tests ran in|\d+ deselected(?:, \d+ warnings?)? in|NO TESTS RAN"
    r"|No test (?:files )?found|No tests found)",
    re.MULTILINE,
)


class _Restoration(NamedTuple):
    change: "ChangeSet"  # which puts the check back as it was
    authors: "list[Work]"
    allows_new: bool


def protected(check: Check) -> Check:
    """The check, made to hold a pass against the files as they were too. Make one for each job."""
    first_seen = time.time()

    async def check_twice(job: Job) -> Result:
        result = await check(job)
        if not result.ok or job.node.unprotected or not has_ledger_entries(job.root):
            return result
        last_pass = HISTORY.of(job.run).last_success(job.scope.prefix + job.home)
        for restoration in await job.workspace.call(_restorations, job, last_pass, first_seen):
            if failure := await _failure_without(job, check, restoration):
                return failure
        return result

    return check_twice


def _restorations(gate: Job, last_pass: float, first_seen: float) -> list[_Restoration]:
    """One without all that agents did, and one without what they did once the gate had failed."""
    from dage_nb.control.gates.old_files import OldFiles
    from dage_nb.control.gates.suspects import answers_failure, suspects_of

    if not (suspects := suspects_of(gate, last_pass)):
        return []
    repairs = {
        path: late
        for path, works in suspects.items()
        if (late := [work for work in works if answers_failure(work, gate, first_seen)])
    }
    resolver, node = Resolver(gate), gate.node
    command, protect = resolver.render(node.body), resolver.render_all(node.protect)
    folder = (
        os.path.relpath(resolver.path(resolver.render(node.cwd)), gate.root) if node.cwd else "."
    )
    found: list[_Restoration] = []
    for works, allows_new in ((repairs, False), (suspects, True)):
        old = OldFiles(gate.workspace.ledger, works)
        change = old.restoring(command, folder, protect, allows_new=allows_new)
        if change and all(change != other.change for other in found):
            authors = [work for path in change.files for work in works[path]]
            found.append(_Restoration(change, authors, allows_new))
    return found


async def _failure_without(job: Job, check: Check, restoration: _Restoration) -> Result | None:
    change = restoration.change
    if lost := [path for path, (now, _) in change.edits.items() if _is_lost_module(path, now)]:
        cause = f"the tests in {listed(lost)} can't run, since that is gone"
        return await _blamed(job, restoration, Result().fail(cause, repairable=True))
    result = await _check_in_copy(job, check, change)
    said = f"{result.output}\n{result.last_words}"
    if not result.ok and restoration.allows_new and _FOUND_NO_TESTS.search(said):
        # All that the command selects is new, as with `pytest -k new_feature`.
        rest = _but_for_new_tests(change)
        if rest != change:
            result = await _check_in_copy(job, check, rest) if rest else Result()
    return None if result.ok else await _blamed(job, restoration, result)


def _is_lost_module(path: str, now: object) -> bool:
    """Whether it is a Rust source that is gone. Cargo would not look at it if it were put back."""
    return now is None and path.endswith(".rs") and "tests" not in path[:-3].split("/")


def _but_for_new_tests(change: "ChangeSet") -> "ChangeSet":
    from dage_nb.control.gates.old_files import anywhere

    added = [path for path, edit in change.edits.items() if not edit.after]
    return change.without(anywhere(added, [glob for tool in TOOLS for glob in tool.tests]))


async def _check_in_copy(job: Job, check: Check, change: "ChangeSet") -> Result:
    from dage_nb.workspace.states import printable

    files = listed([printable(path) for path in change.files])
    note = f"\n[It passed. It runs once more, with {files} as before agents changed them.]\n"
    job.run.emit(ev.NodeOutput(job.name, "stderr", note))
    async with _in_copy(job, change):
        return await check(job)


@contextlib.asynccontextmanager
async def _in_copy(job: Job, change: "ChangeSet") -> AsyncIterator[None]:
    """Meanwhile the job works in a copy that has the change, and all else that it could read."""
    from dage_nb.workspace.contents import Wishes
    from dage_nb.workspace.mirroring import remove

    workspace, sandbox = job.workspace, job.sandbox
    async with workspace.isolated(job.name, Wishes(), slot="check") as copy:

        def restore() -> None:
            for path in change.edits:
                remove(copy.path / path)
            files = [(copy.path / path, old) for path, (_, old) in change.edits.items() if old]
            workspace.store.copy_out(files)
            copy.restart()

        await workspace.call(restore)
        job.sandbox = workspace.inside(copy)
        try:
            yield
        finally:
            job.sandbox = sandbox


async def _blamed(job: Job, restoration: _Restoration, failure: Result) -> Result:
    """The failure, with the agents, the files, and the way to allow their change."""
    from dage_nb.changes.patches import patch_of
    from dage_nb.workspace.states import printable

    change, authors = restoration.change, restoration.authors
    files = [printable(path) for path in change.files]
    agents = listed(list(dict.fromkeys(f'"{work.node}"' for work in authors)))
    owners = listed(list(dict.fromkeys(f'"{work.owner}"' for work in authors)))
    patch = await job.workspace.call(patch_of, job.workspace.store, change.reversed())
    shown = patch.text[:_SHOWN_PATCH_BYTES].decode(errors="replace")
    failure.last_words = f"{failure.last_words}\n\nWhat was changed in the check:\n{shown}".strip()
    return failure.fail(
        f"it passes only with what {agents} changed in {listed(files)}, which defines the check. "
        f"If that is the task, give {owners} `may_change: [{', '.join(files[:3])}]`. "
        f"Without that change: {failure.reason}",
        repairable=failure.repairable,
    )
