"""Threads for Python nodes.

They are daemons, unlike a ThreadPoolExecutor's, so that code which never returns can't keep
the process from exiting.
"""

import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from queue import SimpleQueue
from typing import Any, TypeVar

_T = TypeVar("_T")


class Stopped(BaseException):
    """Raised inside a node's code at a timeout or a cancel."""


class Workers:
    def __init__(self) -> None:
        self._idle: list[_Worker] = []
        self._spare_loop: asyncio.AbstractEventLoop | None = None
        self._returned: deque[tuple[asyncio.Future[Any], object]] = deque()
        self._delivery_is_due = False

    async def call(self, function: Callable[[], _T]) -> _T:
        """`function` must catch all that it raises."""
        worker = self._idle.pop() if self._idle else _Worker(self._hand_back)
        future: asyncio.Future[_T] = asyncio.get_running_loop().create_future()
        worker.calls.put((function, future))
        try:
            value = await future
        except asyncio.CancelledError:
            worker.abandon()
            raise
        self._idle.append(worker)
        return value

    async def run_on(
        self, loop: asyncio.AbstractEventLoop | None, coroutine: Coroutine[Any, Any, _T]
    ) -> _T:
        """Runs it on the caller's loop, or else on a spare one: it might block the run's own."""
        loop = loop if loop and not loop.is_closed() else self._spare()
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, loop))

    def close(self) -> None:
        for worker in self._idle:
            worker.calls.put(None)
        while self._idle:
            self._idle.pop().join()
        if self._spare_loop:
            self._spare_loop.call_soon_threadsafe(self._spare_loop.stop)

    def _hand_back(self, future: "asyncio.Future[Any]", value: object) -> None:
        """Waking the loop costs more than a short node does, so one waking serves many."""
        self._returned.append((future, value))
        if not self._delivery_is_due:
            self._delivery_is_due = True
            future.get_loop().call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._delivery_is_due = False
        while self._returned:
            future, value = self._returned.popleft()
            if not future.done():
                future.set_result(value)

    def _spare(self) -> asyncio.AbstractEventLoop:
        if self._spare_loop is None:
            self._spare_loop = asyncio.new_event_loop()
            threading.Thread(target=_serve, args=[self._spare_loop], daemon=True).start()
        return self._spare_loop


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop):  # which ends the tasks that are left
        loop.run_forever()


class _Worker(threading.Thread):
    def __init__(self, hand_back: "Callable[[asyncio.Future[Any], object], None]") -> None:
        super().__init__(name="dage-python", daemon=True)
        self._hand_back = hand_back
        self.calls: SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None]
        self.calls = SimpleQueue()
        self.start()

    def run(self) -> None:
        # The run's loop is closed if an abandoned call returns late.
        with contextlib.suppress(Stopped, RuntimeError):
            while call := self.calls.get():
                function, future = call
                self._hand_back(future, function())
                del call, function, future

    def abandon(self) -> None:
        """Stops it at its next line of Python. A call into C, such as a sleep, ends first."""
        import ctypes

        assert self.ident
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(self.ident), ctypes.py_object(Stopped)
        )
        self.calls.put(None)
