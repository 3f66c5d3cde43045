"""Lets a Python node call `frame()` on a map that it depends on."""

from collections.abc import Callable, Iterable
from typing import Any

from dage_nb.flow.names_read import dependencies_read, names_mentioned
from dage_nb.flow.programs import Program
from dage_nb.runtime.job import Job


class MapResults(list[Any]):
    """A map's list of results. Code that never asks for their table gets a plain list."""

    def __init__(self, values: Iterable[Any], frame: Callable[[], Any]) -> None:
        super().__init__(values)
        self.frame = frame

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)  # the run that `frame` reads can't travel to a cluster


def frames_read(job: Job, program: Program) -> dict[str, Callable[[], Any]]:
    """For each map whose table the program may ask for, what builds that table."""
    if code := getattr(program.function, "__code__", None):
        asks = "frame" in names_mentioned(code)
    else:
        asks = ".frame(" in program.source
    if not asks:
        return {}
    jobs = job.scope.jobs
    names = dependencies_read(program, jobs[job.home].node.upstream)
    results = {name: jobs[name].result for name in names}
    return {name: one.frame for name, one in results.items() if one and one.ok and one.frame}
