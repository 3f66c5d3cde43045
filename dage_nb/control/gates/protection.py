"""A pass may not rest on an agent's change to the check.

If agents changed files that define it, the gate also runs in a copy with them as they were.
"""

import contextlib
import os
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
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
    """The check, made to pass with the files as they were too. Make one for each job.

    That comes first, since an agent's hook or script could rewrite the tests as it runs.
    """
    first_seen = time.time()

    async def check_both_ways(job: Job) -> Result:
        pending, judged = await _restorations_now(job, first_seen), set[str]()
        while True:
            for restoration in pending:
                if failure := await _failure_without(job, check, restoration):
                    return await _explained(job, check, restoration, failure)
                judged.update(work.change for work in restoration.authors)
            if not (result := await check(job)).ok:
                return result
            # An agent that works beside the gate may have changed the check meanwhile.
            pending = await _restorations_now(job, first_seen)
            if all(work.change in judged for one in pending for work in one.authors):
                return result

    return check_both_ways


async def _restorations_now(gate: Job, first_seen: float) -> list[_Restoration]:
    if gate.node.unprotected or not has_ledger_entries(gate.root):
        return []
    last_pass = HISTORY.of(gate.run).last_success(gate.scope.prefix + gate.home)
    return await gate.workspace.call(_restorations, gate, last_pass, first_seen)


def _restorations(gate: Job, last_pass: float, first_seen: float) -> list[_Restoration]:
    """The check as the gate first saw it, as it last passed, and as the user last had it."""
    from dage_nb.control.gates.old_files import OldFiles
    from dage_nb.control.gates.suspects import answers_failure, suspects_of

    if not (suspects := suspects_of(gate, last_pass)):
        return []

    def only(is_wanted: "Callable[[Work], bool]") -> "dict[str, list[Work]]":
        wanted = {path: [*filter(is_wanted, works)] for path, works in suspects.items()}
        return {path: works for path, works in wanted.items() if works}

    repairs = only(lambda work: answers_failure(work, gate, first_seen))
    unverified = only(lambda work: work.run == gate.run.id or work.landed_at > last_pass)
    resolver, node = Resolver(gate), gate.node
    command, protect = resolver.render(node.body), resolver.render_all(node.protect)
    folder = (
        os.path.relpath(resolver.path(resolver.render(node.cwd)), gate.root) if node.cwd else "."
    )
    found: list[_Restoration] = []
    command = command.replace(f"{gate.root}/", "./")
    for works in (repairs, unverified, *[suspects] * (suspects != unverified)):
        allows_new = works is not repairs
        old = OldFiles(gate.workspace.ledger, works, yields_to_user=works is suspects)
        change = old.restoring(command, folder, protect, allows_new=allows_new)
        if change and all(change != other.change for other in found):
            authors = [work for path in change.files for work in works[path]]
            found.append(_Restoration(change, authors, allows_new))
    return found


async def _failure_without(job: Job, check: Check, restoration: _Restoration) -> Result | None:
    change = restoration.change
    if lost := [path for path, (now, _) in change.edits.items() if _is_lost_module(path, now)]:
        cause = f"the tests in {listed(lost)} can't run, since that is gone"
        return Result().fail(cause, repairable=True)
    result = await _check_in_copy(job, check, change)
    said = f"{result.output}\n{result.last_words}"
    if not result.ok and restoration.allows_new and _FOUND_NO_TESTS.search(said):
        # All that the command selects is new, as with `pytest -k new_feature`.
        rest = _but_for_new_tests(change)
        if rest != change:
            result = await _check_in_copy(job, check, rest) if rest else Result()
    return None if result.ok else result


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
    how = f"without the agents' changes to {files}" if change else "with the files as they are"
    async with in_copy_with(job, change):
        copy, result = str(job.root), await check(job)
    job.run.emit(ev.NodeOutput(job.name, "stderr", f"\n[That was in a copy, {how}.]\n"))
    for field in ("reason", "last_words", "error"):  # a repair must not be sent to the copy
        setattr(result, field, getattr(result, field).replace(copy, str(job.root)))
    return result


@contextlib.asynccontextmanager
async def in_copy_with(job: Job, change: "ChangeSet") -> AsyncIterator[None]:
    """Meanwhile the job works in a copy that has the change, and all else that it could read."""
    from dage_nb.workspace.contents import Wishes

    workspace, sandbox = job.workspace, job.sandbox
    async with workspace.isolated(job.name, Wishes(), slot="check") as copy:

        def restore() -> None:
            for path in change.edits:
                _make_way(copy.rules.top, Path(os.path.normpath(copy.path / path)))
            files = [(copy.path / path, old) for path, (_, old) in change.edits.items() if old]
            workspace.store.copy_out(files)
            copy.restart()

        await workspace.call(restore)
        job.sandbox = workspace.inside(copy)
        try:
            yield
        finally:
            job.sandbox = sandbox


def _make_way(top: Path, file: Path) -> None:
    """Removes the file from the copy, and never through a link, which may lead to the user's."""
    from dage_nb.workspace.mirroring import remove

    for folder in reversed(file.relative_to(top).parents[:-1]):
        place = top / folder
        if place.is_symlink() and place.is_dir():
            entries = list(place.resolve().iterdir())
            place.unlink()
            place.mkdir()
            for entry in entries:
                (place / entry.name).symlink_to(entry)
        elif not place.is_dir():
            return remove(place)
    remove(file)


async def _explained(job: Job, check: Check, restoration: _Restoration, failure: Result) -> Result:
    """Names the agents, the files and the way to allow their change, if the pass rests on that."""
    from dage_nb.changes.change_set import ChangeSet
    from dage_nb.changes.patches import patch_of
    from dage_nb.workspace.states import printable

    change, authors = restoration.change, restoration.authors
    files = [printable(path) for path in change.files]
    if not (as_it_is := await _check_in_copy(job, check, ChangeSet())).ok:
        as_it_is.reason += f" (in a copy, since agents changed {listed(files, 3)})"
        return as_it_is
    said = failure.last_words or failure.error  # or the run that passed would have the last word
    job.run.emit(ev.NodeOutput(job.name, "stderr", f"[With the check as it was:]\n{said}\n"))
    agents = listed(list(dict.fromkeys(f'"{work.node}"' for work in authors)))
    owners = listed(list(dict.fromkeys(f'"{work.owner}"' for work in authors)))
    patch = await job.workspace.call(patch_of, job.workspace.store, change.reversed())
    shown = patch.text[:_SHOWN_PATCH_BYTES].decode(errors="replace")
    failure.last_words = f"{failure.last_words}\n\nWhat was changed in the check:\n{shown}".strip()
    return failure.fail(
        f"it passes only with what {agents} changed in {listed(files)}, which defines the check. "
        f"If that is the task, give {owners} `may_change: [{', '.join(files[:3])}]`, "
        "or commit that change. "
        f"Without that change: {failure.reason}",
        repairable=failure.repairable,
    )
