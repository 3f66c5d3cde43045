"""`notify`: a command that hears when a run waits for something, and when it ends."""

import asyncio
from collections import Counter

from dage_nb.engine import events as ev
from dage_nb.engine.state import RunState
from dage_nb.flow.phrases import dollars, duration, one_line
from dage_nb.nodes.shell import find_bash
from dage_nb.processes.spawn import Processes
from dage_nb.runtime.context import RunContext

_SECONDS = 30
_MOST_WAITS = 10
_SHOWN_BYTES = 1000


class Notifier:
    """Listens to a run. Nodes that begin to wait together make one notice."""

    def __init__(self, run: RunContext) -> None:
        self._run, self._processes = run, Processes()
        self._waiting: set[str] = set()  # a review is asked anew whenever its files change
        self._has_news = False
        self._telling: asyncio.Task[None] | None = None

    def __call__(self, event: ev.AnyEvent) -> None:
        match event:
            case ev.NodeWaiting() | ev.NodePaused() if event.node not in self._waiting:
                self._waiting.add(event.node)
                self._has_news = True
                if not self._telling or self._telling.done():
                    self._telling = asyncio.create_task(self._tell_of_waits())
            case ev.NodeAnswered() | ev.NodeResumed() | ev.NodeEnded():
                self._waiting.discard(event.node)

    async def tell_of_end(self, end: ev.RunEnded) -> None:
        """Call it before the end is on record, so that a warning still has a place there."""
        if self._telling:
            await self._telling
        await self._tell(end.status, end)
        await self._processes.close()

    async def _tell_of_waits(self) -> None:
        while self._has_news and self._waiting:
            self._has_news = False
            await self._tell("waiting", None)

    async def _tell(self, what: str, end: ev.RunEnded | None) -> None:
        run, printed = self._run, bytearray()

        def keep_the_end(data: bytes) -> None:
            printed.extend(data)
            del printed[:-_SHOWN_BYTES]

        try:
            process = self._processes.start(
                [find_bash(), "-c", run.settings.notify],
                cwd=run.home,
                env={**run.env, "DAGE_EVENT": what, "DAGE_RUN_ID": run.id},
                stdin=run.secrets.hide(_notice(run.state, end)).encode(errors="replace"),
                stdout=keep_the_end,
                stderr=keep_the_end,
            )
            async with process, asyncio.timeout(_SECONDS):
                code = await process.wait()
            cause = f"failed with exit status {code}" if code else ""
        except TimeoutError:
            cause = f"timed out after {_SECONDS}s"
        except (OSError, ValueError) as error:
            cause = f"could not start ({error})"
        if cause:
            said = run.secrets.hide_pieces(printed.decode(errors="replace")).strip()
            last_line = one_line(said.rpartition("\n")[2], 160)
            run.warn(f"`notify` {cause}{f': {last_line}' * bool(last_line)}")


def _notice(state: RunState, end: ev.RunEnded | None) -> str:
    """A few plain lines. They may go to a phone through any service, so they hold no diff."""
    assert state.start
    own = Counter(node.status for node in state.nodes.values() if not node.info.parent)
    facts = [f"{count:,} {status}" for status, count in own.items()]
    facts += [duration(end.time - state.start.time)] if end else []
    facts += [f"{state.tokens:,} tokens"] if state.tokens else []
    facts += [dollars(state.cost_usd)] if state.cost_usd else []
    lines = [f"{state.start.flow}: {end.status if end else 'waiting'}"]
    if end and end.reason not in ("", end.status):
        lines.append(one_line(end.reason, 300))
    lines += [state.branch.in_words()] if state.branch else []
    lines += state.waits()[:_MOST_WAITS]
    return "\n".join([*lines, f"Run {state.start.id}: {', '.join(facts)}", ""])
