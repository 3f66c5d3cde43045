"""Makes a request wait for its turn at an endpoint."""

from contextvars import ContextVar

from dage_nb.agents.protocol import Request
from dage_nb.agents.throttle import Throttle
from dage_nb.processes.deadlines import deadlines_paused

# A pooled client serves many nodes through an SDK, which has no way to pass this on.
CURRENT_REQUEST = ContextVar[Request]("CURRENT_REQUEST")


async def take_turn(throttle: Throttle, request: Request) -> None:
    """Waits until the request may be sent. Keeping its own pace is no stall, and no time-out."""
    if not request.rate or throttle.is_open(request.rate):
        return await throttle.take_turn(request.rate)
    with deadlines_paused():
        await throttle.take_turn(request.rate)
