"""On a worker: the Dask task that is one attempt at a node."""

import asyncio
import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

from distributed import get_worker

from dage_nb.flow import limits
from dage_nb.flow.programs import compile_program
from dage_nb.nodes.cluster.mailbox import POLL_SECONDS, Mailbox, Report, boxes
from dage_nb.nodes.cluster.parcels import LARGE_BYTES, pack, unpack
from dage_nb.nodes.python.routing import route_output
from dage_nb.nodes.python.run import evaluate
from dage_nb.nodes.python.threads import Workers
from dage_nb.nodes.result import NO_VALUE, NodeFailure, Result
from dage_nb.nodes.reuse.fingerprints import digest
from dage_nb.nodes.shell import bash_argv
from dage_nb.processes.spawn import Processes

# A parcel's key is its kind ("code", "variable" or "input") and its name.
Parcels = dict[tuple[str, str], Any]
Outcome = tuple[Report, bytes | None]


def label(kind: str, name: str) -> str:
    labels = {"code": "its function", "variable": 'the variable "{}"', "input": 'the value of "{}"'}
    return labels[kind].format(name)


class ShellOrder(NamedTuple):
    script: str
    values: list[str]  # of its references
    folder: str
    env: dict[str, str]  # over the worker's own
    stdin: bytes | None


def run_node(
    topic: str, ticket: str, name: str, keys: list[tuple[str, str]], *parcels: Any
) -> bytes | None:
    """Returns the pickled value. All else reaches the run through the mailbox."""
    worker = get_worker()
    task = worker.get_current_task()

    def is_wanted() -> bool:
        """Dask can't interrupt a task. It marks one that its client has dropped, or died on."""
        state = worker.state.tasks.get(task)
        return state is not None and state.state != "cancelled"

    box = boxes[ticket] = Mailbox(is_wanted)
    try:
        worker.log_event(topic, [ticket, worker.address])
        # Dask repeats the tasks of a dead worker unasked. Only the run may decide that.
        while not box.opened.wait(POLL_SECONDS):
            if box.abandoned:
                raise RuntimeError(f'"{name}" was stopped')
        report, parcel = asyncio.run(_watched(name, dict(zip(keys, parcels, strict=True)), box))
        box.finish(report)
        if box.muted and parcel is None:
            cause = report.problem or report.result.reason
            raise RuntimeError(f'"{name}" lost its value with a worker, and then failed: {cause}')
        return parcel
    finally:
        box.closed.set()
        if boxes.get(ticket) is box:
            del boxes[ticket]


async def _watched(name: str, parcels: Parcels, box: Mailbox) -> Outcome:
    work = asyncio.create_task(_work(name, parcels, box))
    while not work.done() and not box.abandoned:
        await asyncio.wait([work], timeout=POLL_SECONDS)
    work.cancel()
    try:
        return await work
    except asyncio.CancelledError:
        return _report_of(Result().fail("it was stopped on the worker"))
    except NodeFailure as failure:
        return _report_of(failure.result())


async def _work(name: str, parcels: Parcels, box: Mailbox) -> Outcome:
    values = {key: unpack(label(*key), parcel) for key, parcel in parcels.items()}
    code = values.pop(("code", ""))
    if isinstance(code, ShellOrder):
        return _report_of(Result(exit_code=await _run_shell(code, box)))
    inputs = {name: value for (kind, name), value in values.items() if kind == "input"}
    variables = {"__name__": "__main__", **inputs, "inputs": inputs}
    variables |= {name: value for (kind, name), value in values.items() if kind == "variable"}
    return _parcelled(name, await _run_python(name, code, variables, box))


async def _run_shell(order: ShellOrder, box: Mailbox) -> int:
    if not os.path.isdir(order.folder):
        raise NodeFailure(
            f"the worker has no folder {order.folder}. Share it with the workers, or give the "
            "node a `cwd` that they have"
        )
    env, processes = {**os.environ, **order.env}, Processes()
    async with contextlib.AsyncExitStack() as stack:

        def scratch_folder() -> Path:
            return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dage-")))

        bash = shutil.which("bash") or "/bin/bash"
        argv = bash_argv(bash, order.script, order.values, env, scratch_folder)
        stack.push_async_callback(processes.close)
        try:
            process = processes.start(
                argv,
                cwd=order.folder,
                env=env,
                stdin=order.stdin,
                stdout=partial(box.write, "stdout"),
                stderr=partial(box.write, "stderr"),
            )
        except (OSError, ValueError) as error:
            raise NodeFailure(f"bash could not start: {error}") from None
        async with process:
            return await process.wait()


class _Surroundings:
    """The little that the routing of output asks of a run, a job and its capture."""

    def __init__(self, name: str, box: Mailbox) -> None:
        self.name, self.job = name, self
        self.write, self.notify = box.write, box.notify
        self.cleanups: list[Callable[[], object]] = []


async def _run_python(name: str, code: object, variables: dict[str, Any], box: Mailbox) -> Result:
    threads, around = Workers(), cast(Any, _Surroundings(name, box))
    route_output(around)
    try:
        return await evaluate(compile_program(code), variables, around, threads, None)
    finally:
        threads.close()
        for cleanup in around.cleanups:
            cleanup()


def _parcelled(name: str, result: Result) -> Outcome:
    value = result.value
    if value is NO_VALUE:
        return _report_of(result)
    result.value = None
    try:
        parcel = pack(label("input", name), value)
    except NodeFailure as failure:
        return Report(result, problem=str(failure)), None
    if len(parcel) <= LARGE_BYTES:
        return Report(result, parcel), parcel
    abridged = len(result.output) > limits.OUTPUT_CHARACTERS
    if abridged:  # the digest lets a cached dependant tell whether it has changed
        size, mark = len(parcel) / 1e6, digest(result.output)
        result.output = f"<{type(value).__name__} of {size:.1f} MB on the cluster, {mark}>"
    return Report(result, held=True, abridged=abridged), parcel


def _report_of(result: Result) -> Outcome:
    result.value = None
    return Report(result), None
