"""Lets a Python node call `frame()` or `scores()` on a map that it depends on."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import FunctionType, MethodType
from typing import Any

from dage_nb.flow.names_read import dependencies_read, names_mentioned, names_read, reads_attribute
from dage_nb.flow.programs import Program
from dage_nb.runtime.job import Job
from dage_nb.runtime.result import Result


class MapResults(list[Any]):
    """A map's list of results. Code that never asks for their table gets a plain list."""

    def __init__(self, values: Iterable[Any], result: Result) -> None:
        super().__init__(values)
        self.frame, self.scores = result.frame, result.scores

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)  # the run that `frame` reads can't travel to a cluster


def frames_read(job: Job, program: Program) -> dict[str, Callable[[], Any]]:
    """For each map whose table the program may ask for, what builds that table."""
    jobs = job.scope.jobs
    frames = {
        name: one.frame
        for name in jobs[job.home].node.upstream
        if (one := jobs[name].result) and one.frame and one.ok
    }
    if not frames or not _asks_for_frame(program, job.run.options.namespace or {}):
        return {}
    return {name: frames[name] for name in dependencies_read(program, frames)}


def _asks_for_frame(program: Program, namespace: Mapping[str, object]) -> bool:
    """Whether its own code does, or that of a function which it calls by name."""
    pending: list[object]
    if program.function:
        pending = [program.function]
    elif ".frame(" in program.source or ".scores(" in program.source:
        return True
    else:
        pending = [namespace.get(name) for name in names_read(program)]
    seen: set[FunctionType] = set()
    while pending:
        one = pending.pop()
        function = one.__func__ if isinstance(one, MethodType) else one
        if isinstance(function, FunctionType) and function not in seen:
            seen.add(function)
            if any(reads_attribute(function.__code__, name) for name in ("frame", "scores")):
                return True
            pending += _helpers_of(function)
    return False


def _helpers_of(function: FunctionType) -> Iterator[object]:
    """What it closes over, and the functions of its own module or notebook that it names."""
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not set yet
            yield cell.cell_contents
    for name in names_mentioned(function.__code__):
        other = function.__globals__.get(name)
        if isinstance(other, FunctionType) and other.__globals__ is function.__globals__:
            yield other
