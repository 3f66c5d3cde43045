"""Writes the workspace's last run as a folder that is ready for Binder."""

import ast
import asyncio
import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from dage_nb.engine import events as ev
from dage_nb.flow.document import Document
from dage_nb.flow.phrases import listed
from dage_nb.flow.problems import FlowError, Place
from dage_nb.reuse.fingerprints import digest
from dage_nb.sharing import pages
from dage_nb.sharing.binder import write_binder
from dage_nb.sharing.censor import Censor, empty_repository
from dage_nb.sharing.provenance import StoredRun, Try, Work, answers_for, work_of
from dage_nb.sharing.starting_files import StartingFiles
from dage_nb.store.patches import by_file
from dage_nb.store.portable_paths import in_values
from dage_nb.store.recording import (
    FILES,
    FORMAT,
    NOTEBOOK,
    VERSION,
    Answer,
    Attempt,
    Recording,
    write_recording,
)
from dage_nb.store.runs import find_run
from dage_nb.store.secrets import Secrets
from dage_nb.store.setup import Setup, read_setup
from dage_nb.workspace.git import GitError
from dage_nb.workspace.workspace import Workspace


class Shared(NamedTuple):
    run: str
    files: list[str]
    notes: list[str]


def share_last_run(root: Path, folder: Path) -> Shared:
    """Writes all of it or nothing. Raises FlowError."""
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
        message = "it exists already, and `share` replaces nothing. Choose another name."
        raise FlowError(message, Place(str(folder)))
    run = StoredRun(find_run(root))
    if run.state.status not in ("success", "failed"):
        message = f"the last run, {run.folder.name}, is {run.state.status}."
        raise FlowError(f"{message} Let it end or finish it with --resume, and then share.")
    setup = read_setup(run.folder)
    if setup.flaw:
        raise FlowError(f"the flow can't be written as cells: {setup.flaw}.")
    # A kernel's own thread has a loop already.
    with tempfile.TemporaryDirectory(prefix="dage-") as spare, ThreadPoolExecutor() as thread:
        draft = Path(spare).resolve() / "draft"
        try:
            notes = thread.submit(asyncio.run, _write(root, run, setup, draft)).result()
            paths = [path for path in draft.rglob("*") if path.is_symlink() or path.is_file()]
            folder.mkdir(parents=True, exist_ok=True)
            for part in draft.iterdir():
                shutil.move(part, folder)
        except (OSError, GitError) as error:
            raise FlowError(f"it can't be written: {error}", Place(str(folder))) from None
    return Shared(run.folder.name, sorted(str(p.relative_to(draft)) for p in paths), notes)


async def _write(root: Path, run: StoredRun, setup: Setup, draft: Path) -> list[str]:
    draft.mkdir()
    (draft / ".gitattributes").write_text("# A patch must keep its line ends.\n* -text\n")
    secrets, workspace, works = Secrets(os.environ), Workspace(root), work_of(run)
    in_git = await workspace.in_repository()
    censor = Censor(root, secrets, None if in_git else empty_repository(draft.with_name("git")))
    starting = StartingFiles(workspace, censor, draft / FILES, draft.parent)
    await starting.write(run, works)
    attempts, patches = _attempts(works, starting, censor)
    start = run.snapshots.get("start")
    recording = Recording(
        FORMAT,
        VERSION,
        run=run.folder.name,
        git=start.git if start else in_git,
        only=setup.only,
        variables=in_values(censor.text, setup.variables),
        imports=setup.imports,
        missing=setup.missing,
        notes=[*starting.notes, *_notes(works, censor)],
        statuses={work.name: work.node.status for work in works},
        attempts=attempts,
        answers=list(_answers(run, works, censor)),
    )
    flow = Document.from_mapping(_local(in_values(censor.text, setup.flow)), "the stored flow")
    if not recording.git and (crowded := _side_by_side(attempts)):
        message = f"{listed(crowded)} shared a folder outside git, so their patches are mixed"
        recording.notes.append(f"{message} and may not apply. `git init` keeps them apart.")
    write_recording(draft, recording, patches)
    (draft / NOTEBOOK).write_text(pages.notebook(flow, recording), encoding="utf-8")
    (draft / "README.md").write_text(pages.readme(recording), encoding="utf-8", errors="replace")
    write_binder(draft / "binder", [*setup.imports.values(), *_imported(works)])
    return [*recording.notes, *_notes_for_the_author(setup, secrets)]


def _local(written: Any) -> Any:
    """Drops `executor: dask`, since a cluster's workers would not work in the replay's copy."""
    if isinstance(written, dict):
        return {k: _local(v) for k, v in written.items() if (k, v) != ("executor", "dask")}
    return list(map(_local, written)) if isinstance(written, list) else written


def _attempts(
    works: Sequence[Work], starting: StartingFiles, censor: Censor
) -> tuple[list[Attempt], dict[str, bytes]]:
    tries = [(work, one) for work in works for one in work.run.tries[work.node.info.name]]
    tries.sort(key=lambda pair: pair[1].asked.time)
    times = sorted({time for _, one in tries for time in (one.asked.time, _ended(one))})
    order = {time: number for number, time in enumerate(times)}
    attempts, patches = [], {}
    for number, (work, one) in enumerate(tries, 1):
        attempt = Attempt(
            node=work.name,
            helps=work.helps,
            prompt=one.asked.prompt,
            written=one.asked.written,
            outcome="answered" if one.answered else "failed",
            began=order[one.asked.time],
            ended=order[_ended(one)],
        )
        if one.answered:
            log = one.answered.log
            whole = work.run.read(log).decode(errors="replace") if log else one.answered.output
            attempt.answer = censor.text(whole)
        elif isinstance(one.end, ev.NodeEnded):
            attempt.outcome = "cancelled" if one.end.status == "cancelled" else "failed"
            reason = one.end.reason.partition(". Its work is ")[0]
            attempt.reason, attempt.error = censor.text(reason), censor.text(one.end.error)
        elif isinstance(one.end, ev.AttemptFailed):
            attempt.reason, attempt.error = censor.text(one.end.reason), censor.text(one.end.output)
        if one.change and one.change.patch and attempt.outcome != "cancelled":
            stuck = starting.stuck.get(one.change, ())
            parts = by_file(censor.patch(work.run.read(one.change.patch)))
            if parts := [(name, part) for name, part in parts if name not in stuck]:
                attempt.files = tuple(_as_text(name) for name in dict(parts))
                attempt.patch = f"{number}.patch"
                patches[attempt.patch] = b"".join(part for _, part in parts)
            if later := starting.later.get(one.change):
                attempt.later = f"{number}-later.patch"
                patches[attempt.later] = later
        attempts.append(attempt)
    return attempts, patches


def _side_by_side(attempts: Sequence[Attempt]) -> list[str]:
    last_writer: dict[str, Attempt] = {}
    found: dict[str, None] = {}
    for attempt in attempts:
        for name in attempt.files:
            if (other := last_writer.get(name)) and other.ended > attempt.began:
                found |= dict.fromkeys((other.node, attempt.node))
            last_writer[name] = attempt
    return list(found)


def _ended(one: Try) -> float:
    return (one.change or one.end or one.asked).time


def _answers(run: StoredRun, works: Sequence[Work], censor: Censor) -> Iterator[Answer]:
    for work in works:
        question = digest(censor.text(work.node.info.source))
        for answer in answers_for(run, work):
            yield Answer(work.name, question, answer.decision, censor.text(answer.note))


def _notes_for_the_author(setup: Setup, secrets: Secrets) -> Iterator[str]:
    for name, why in setup.missing.items():
        yield f"The variable {name} is missing: {why}. Define it in {NOTEBOOK}, and replay there."
    if setup.variables:
        yield f"The recording holds the values of {', '.join(setup.variables)}."
    if unknown := sorted({*setup.secrets} - {*secrets.names_in(os.environ)}):
        yield f"{listed(unknown)}: set during the run but not now, so no file was searched for it."


def _notes(works: Sequence[Work], censor: Censor) -> Iterator[str]:
    for name, why in sorted(censor.left_out.items()):
        yield _as_text(f"{name} is left out: {why}.")
    changed = {name for work in works if work.node.change for name in work.node.change.files}
    if lost := sorted(changed & censor.left_out.keys()):
        yield _as_text(f"The run wrote {listed(lost)}, so the replay may differ for lack of that.")
    if censor.redacted:
        yield _as_text(f"Secrets are redacted in {listed(sorted(censor.redacted))}.")
    writers = (work for work in works if work.node.info.role not in ("context", "gate"))
    if untracked := [
        w.name for w in writers if w.run.tries[w.node.info.name] and not w.node.change
    ]:
        yield f"The changes of {listed(untracked)} were not tracked, so the replay lacks them."


def _imported(works: Sequence[Work]) -> Iterator[str]:
    for source in {work.node.info.source for work in works if work.node.info.kind.in_process}:
        with contextlib.suppress(SyntaxError):  # where a secret was redacted
            for statement in ast.walk(ast.parse(source)):
                if isinstance(statement, ast.Import):
                    yield from (alias.name for alias in statement.names)
                elif isinstance(statement, ast.ImportFrom) and statement.module:
                    yield statement.module


def _as_text(name: str) -> str:
    """Makes a file name Unicode, so that JSON can hold it."""
    return name.encode(errors="replace").decode()
