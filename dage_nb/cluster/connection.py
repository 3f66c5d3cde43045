"""A Dask client, as a run uses it: from another thread and loop than the client's own."""

import asyncio
import concurrent.futures
import contextlib
import os
import warnings
from collections.abc import Awaitable, Callable
from itertools import count
from typing import Any

from distributed import Client
from distributed.comm.addressing import resolve_address

from dage_nb.cluster.mailbox import open_muted
from dage_nb.flow.phrases import one_line
from dage_nb.flow.problems import FlowError

CONNECT_SECONDS = 3


class Connection:
    def __init__(self, target: Any, seconds: float = CONNECT_SECONDS) -> None:
        """Connects to an address, or takes a Client. Blocks, and raises FlowError."""
        self.topic = f"dage-{os.urandom(8).hex()}"
        self.serials = count()
        self.awaited: dict[str, Callable[[str], None]] = {}  # by ticket; told the worker
        self.held: dict[str, Callable[[], None]] = {}  # by ticket; told of a repeat
        self.client: Any = target
        if not isinstance(target, str | Client):
            raise FlowError(f'dask= takes an address, "local" or a Client, not {target!r}.')
        if isinstance(target, Client) and target.status != "running":
            raise FlowError(f"the Dask client is {target.status}, not running. Open a new one.")
        address = target if isinstance(target, str) else self.client.scheduler.address
        # An asynchronous client lives on the caller's loop, which a blocking run holds up.
        self._is_ours = isinstance(target, str) or self.client._asynchronous
        try:
            if self._is_ours:
                security = getattr(target, "security", None)
                resolve_address(address)  # a Client that fails on this is slow to let go
                self.client = Client(  # type: ignore[no-untyped-call]
                    address, timeout=seconds, set_as_default=False, security=security
                )
            identity = self.call(lambda: self.client.scheduler.identity()).result(seconds)
        except Exception as error:
            cause = "" if isinstance(error, OSError) else f" ({one_line(str(error), 160)})"
            raise FlowError(
                f"no Dask scheduler answers at {address}{cause}. Start one there, correct the "
                "address, or use --dask local."
            ) from None
        self.has_workers = bool(identity["workers"])
        self.client.subscribe_topic(self.topic, self._on_ready)
        # Its advice, to scatter, would lose the value with a worker.
        warnings.filterwarnings("ignore", "Sending large graph", module="distributed")

    def call(self, start: Callable[[], Awaitable[Any]]) -> "concurrent.futures.Future[Any]":
        """Calls a method of the client on its own loop, where each gives an awaitable."""

        async def on_its_loop() -> Any:
            try:
                return await start()
            except (asyncio.CancelledError, concurrent.futures.CancelledError) as error:
                # Dask's word for a lost future would read as the run being cancelled.
                raise ConnectionError(str(error) or "the cluster dropped it") from None

        if self.client.status != "running":
            raise ConnectionError(f"the Dask client is {self.client.status}")
        return asyncio.run_coroutine_threadsafe(on_its_loop(), self.client.loop.asyncio_loop)

    async def ask(self, worker: str, function: Callable[[str], Any], ticket: str) -> Any:
        answers = self.call(lambda: self.client.run(function, ticket, workers=[worker]))
        return (await asyncio.wrap_future(answers))[worker]

    def gather(self, payload: Any) -> "concurrent.futures.Future[Any]":
        return self.call(lambda: self.client.gather(payload))

    def submit(self, group: str, function: Callable[..., Any], *arguments: object) -> Any:
        """Submits a task. Dask hands out those of a large group only as workers come free."""
        key = (f"{group}-{self.topic}", next(self.serials))
        return self.client.submit(function, *arguments, key=key)

    def close(self) -> None:
        """Closes the client, unless we were given it. Blocks."""
        self.held.clear()
        with contextlib.suppress(Exception):  # the scheduler may be gone
            if self._is_ours:
                self.client.close(timeout=CONNECT_SECONDS)
            else:
                self.client.unsubscribe_topic(self.topic)

    def _on_ready(self, event: tuple[float, list[str]]) -> None:
        """Handles the news that a worker has a thread for a task, and waits for our word."""
        ticket, worker = event[1]
        if repeated := self.held.get(ticket):
            self.call(lambda: self.client.run(open_muted, ticket, workers=[worker]))
            repeated()
        elif ready := self.awaited.get(ticket):
            ready(worker)
