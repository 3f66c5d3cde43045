"""Runs a gate's command once more if files changed while it ran, which is when people edit.

That can't be told from the gate's own writing, until the same file has changed twice. Even then, a
file that git tracks is taken for the gate's only if it came out the same.
"""

import asyncio
import posixpath
import re
from collections.abc import Awaitable, Callable

from dage_nb.control.gates.passes import BY_PRODUCTS, LOOKS, SEEN, can_lapse, last_entry
from dage_nb.flow.phrases import listed
from dage_nb.runtime.job import Job
from dage_nb.runtime.result import Result

_MOST_RUNS = 4
_WRITES_TO = re.compile(r"""(?:>|\btee(?: +-a)? )[ '"]*([\w./-]+)""")


async def run_steadily(check: Callable[[Job], Awaitable[Result]], job: Job) -> Result:
    if job.sandbox or not can_lapse(job.node) or (job.outer_gate() and _is_one_of_many(job)):
        return await check(job)
    from dage_nb.control.gates.file_stamps import changes_between, tracked_contents
    from dage_nb.workspace.states import FileState, printable

    run, looks = job.run, LOOKS.of(job.run)
    entry, earlier = last_entry(run), set[str]()
    before, contents = await looks.look(), dict[str, FileState | None]()
    for _ in range(_MOST_RUNS):
        result = await check(job)
        if not result.ok and earlier:
            cause = f"{listed(sorted(map(printable, earlier)), 3)} changed while it ran"
            return result.fail(f"{cause}, and now it fails: {result.reason}")
        after = await looks.look() if result.ok else None
        if before is None or after is None:
            return result
        changed = {*await asyncio.to_thread(changes_between, run.root, before, after)}
        changed -= _landed_since(job, entry)  # before or after its command, and never during it
        then, contents = contents, await asyncio.to_thread(tracked_contents, run.root, changed)
        repeated = {name for name in changed & earlier if contents.get(name) == then.get(name)}
        BY_PRODUCTS.of(run).update(repeated, _named_outputs(job, changed))
        before, earlier = after, earlier | changed
        SEEN.of(run)[job] = after
        if not changed - BY_PRODUCTS.of(run):
            break
    else:
        files = listed(sorted(map(printable, changed)), 3)
        run.warn(f'"{job.name}" passed {_MOST_RUNS} times, but {files} kept changing.', job.name)
    return result


def _is_one_of_many(job: Job) -> bool:
    """An item or a branch of a gate. The whole of that runs again, if need be."""
    return not job.in_graph and not job.origin


def _landed_since(job: Job, entry: str) -> set[str]:
    if entry == last_entry(job.run):
        return set()
    ledger = job.workspace.ledger
    by_agents = (one.change for one in ledger.after(entry) if one.author and one.author.by_agent)
    return {path for change in by_agents if change for path in ledger.change(change).edits}


def _named_outputs(job: Job, changed: set[str]) -> set[str]:
    """Those of the files that the command itself sends its output to."""
    targets = {posixpath.basename(name) for name in _WRITES_TO.findall(job.node.body.source)}
    is_shell = job.node.kind.is_command
    return {name for name in changed if is_shell and posixpath.basename(name) in targets}
