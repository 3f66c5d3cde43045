"""Reads the journal of a run that another process writes, as it grows."""

from collections.abc import Iterator
from pathlib import Path
from time import sleep, time

from dage_nb.engine import events as ev
from dage_nb.engine.state import RunState
from dage_nb.store.journal import ending_of_dead, is_running, located_events


class Follower:
    def __init__(self, folder: Path) -> None:
        self.folder, self.state = folder, RunState()
        self._last: int | None = None  # the offset of the last event that was read
        self._time = time()  # of that event

    def news(self) -> list[ev.AnyEvent]:
        """The events since the last call, which `state` then has too. Raises FlowError."""
        if self.state.end:
            return []
        try:
            was_running = is_running(self.folder)  # first, or one that ends now would seem dead
            located = list(located_events(self.folder, self._last))
        except FileNotFoundError:
            was_running, located = False, []
        events = [event for offset, event in located if offset != self._last]
        self._last = located[-1][0] if located else self._last
        for event in events:
            self.state.apply(event)
            self._time = event.time
        if was_running or self.state.end:
            return events
        begun = [] if self.state.start else [ev.RunStarted(self.folder.name)]
        ending = [*begun, *ending_of_dead(self.state, self._time)]
        for event in ending:
            self.state.apply(event)
        return events + ending

    def to_the_end(self, pause_seconds: float = 0.1) -> Iterator[ev.AnyEvent]:
        """Blocks between events."""
        yield from self.news()
        while not self.state.end:
            sleep(pause_seconds)
            yield from self.news()
