"""Results that stay on the workers, and their way back when something here needs them.

Every run imports this, so it leaves the rest of the package until there is such a result.
"""

import asyncio
import contextlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from dage_nb.flow.problems import DageError
from dage_nb.nodes.capture import set_output
from dage_nb.nodes.cluster.parcels import pack, unpack
from dage_nb.nodes.job import Job
from dage_nb.nodes.python.run import succeeded
from dage_nb.nodes.resolve import value_of
from dage_nb.nodes.result import NO_VALUE, NodeFailure, Result, one_line
from dage_nb.nodes.reuse.fingerprints import digest

if TYPE_CHECKING:
    from dage_nb.nodes.cluster.connection import Connection


class RemoteValue:
    """`parcel` is the pickled value, a Dask future of that or, for a map, a list of either."""

    def __init__(
        self, link: "Connection", parcel: Any = None, *, abridged: bool = False, problem: str = ""
    ) -> None:
        self.link = link
        self.abridged = abridged  # the output only describes it
        self._parcel, self._problem = parcel, problem
        self._turn = asyncio.Lock()  # the items of a map all ask at once

    def parcel(self) -> Any:
        if self._problem:
            raise NodeFailure(self._problem)
        return self._parcel

    async def fetch(self, job: Job, result: Result) -> None:
        """Gives the result its value and its true output. Raises NodeFailure."""
        async with self._turn:
            if result.value is NO_VALUE:
                with _fetching(job):
                    parcel = await asyncio.wrap_future(self._gather())
                await asyncio.to_thread(self._open, parcel, job, result)

    def bring(self, job: Job, result: Result) -> None:
        """The same for a caller outside the run. Blocks, and raises DageError."""
        try:
            if result.value is NO_VALUE:
                with _fetching(job):
                    parcel = self._gather().result()
                result.value = unpack(f'the value of "{job.name}"', parcel)
        except NodeFailure as failure:
            raise DageError(f"{failure}.") from None

    def _gather(self) -> Future[Any]:
        parcel = self.parcel()
        if not isinstance(parcel, bytes):
            return self.link.gather(parcel)
        here: Future[Any] = Future()
        here.set_result(parcel)
        return here

    def _open(self, parcel: Any, job: Job, result: Result) -> None:
        value = unpack(f'the value of "{job.name}"', parcel)
        if self.abridged:
            set_output(job, result, succeeded(value).output)
        result.value = value


@contextlib.contextmanager
def _fetching(job: Job) -> Iterator[None]:
    try:
        yield
    except NodeFailure:
        raise
    except Exception as error:
        cause = one_line(str(error) or repr(error))
        raise NodeFailure(f'the value of "{job.name}" can\'t be fetched: {cause}') from None


async def fetch_referenced(job: Job) -> None:
    for _, reference in job.node.references:
        if reference.root == "nodes" and reference.field in ("json", "output", "output_file"):
            await _fetch(job, [reference.name], text_will_do=reference.field != "json")


async def fetch_read(job: Job) -> None:
    """Brings back the dependencies that a Python node reads, if it runs here."""
    from dage_nb.nodes.cluster.reads import dependencies_read

    node, home = job.node, job.scope.jobs[job.home].node
    if node.program and node.executor != "dask" and node.over is None and not node.branches:
        await _fetch(job, dependencies_read(node.program, home.upstream + home.soft_deps))


async def _fetch(job: Job, names: Iterable[str], text_will_do: bool = False) -> None:
    for other in filter(None, map(job.scope.jobs.get, names)):
        if (result := other.result) and result.ok and result.remote:
            if result.remote.abridged or not text_will_do:
                await result.remote.fetch(other, result)


async def fetch_final_output(job: Job, result: Result) -> None:
    """The run's own output is never a mere description."""
    is_final = not job.parent and job.name == job.scope.graph.final
    if is_final and result.ok and result.remote and result.remote.abridged:
        await result.remote.fetch(job, result)


def gathered_remotely(children: Sequence[Job]) -> Result:
    """A parent's list, when some of its children's values are on the workers."""
    remotes = [child.outcome.remote for child in children]
    link = next(remote.link for remote in remotes if remote)
    try:
        parts = [
            remote.parcel() if remote else pack(f'the value of "{child.name}"', value_of(child))
            for child, remote in zip(children, remotes, strict=True)
        ]
        whole = RemoteValue(link, parts, abridged=True)
    except NodeFailure as failure:
        whole = RemoteValue(link, problem=str(failure))
    mark = digest("\0".join(child.outcome.output for child in children))
    return Result(output=f"<list of {len(children):,} on the cluster, {mark}>", remote=whole)
