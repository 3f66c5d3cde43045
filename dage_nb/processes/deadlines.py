"""Time limits that leave out the time spent standing in line."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar

_RUNNING = ContextVar[tuple[tuple[asyncio.Timeout, list[bool]], ...]]("_RUNNING", default=())


@contextlib.asynccontextmanager
async def deadline(seconds: float | None) -> AsyncIterator[asyncio.Timeout]:
    """Like `asyncio.timeout`, but `deadlines_paused` stops its clock."""
    async with asyncio.timeout(seconds) as timeout:
        is_running = [True]  # a task that was started inside may outlive the block
        token = _RUNNING.set((*_RUNNING.get(), (timeout, is_running)))
        try:
            yield timeout
        finally:
            is_running.clear()
            _RUNNING.reset(token)


@contextlib.contextmanager
def deadlines_paused() -> Iterator[None]:
    """Moves each deadline around this block on by as long as the block takes."""
    now, paused = asyncio.get_running_loop().time, []
    for timeout, is_running in _RUNNING.get():
        if is_running and not timeout.expired() and (when := timeout.when()) is not None:
            paused.append((timeout, is_running, when - now()))
            timeout.reschedule(None)
    try:
        yield
    finally:
        for timeout, is_running, left in paused:
            if is_running and not timeout.expired():
                timeout.reschedule(now() + left)
