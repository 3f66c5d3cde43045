"""The dashboard in a notebook cell.

A widget in a saved notebook is an error message once its kernel is gone. So the cell's output
soon becomes plain HTML, the saved form, and the widget's script lays the live view over that for
as long as the kernel lives (static/widget.js).
"""

import json
import threading
from collections import deque
from time import monotonic
from typing import Any, Protocol, get_args
from uuid import uuid4

import anywidget
import ipywidgets
import traitlets
from IPython.core.getipython import get_ipython

from dage_nb.dashboard.assets import script, stylesheet
from dage_nb.dashboard.board import Board
from dage_nb.dashboard.feed import Feed, Message
from dage_nb.dashboard.saved import saved_form
from dage_nb.engine.events import AnyEvent, Decision, RunEnded

_TICK = 0.1  # seconds between updates, far below the server's limit on messages
_MOST_LIVE = 5  # finished dashboards that stay interactive
_MOST_STORED_RUNS = 50

_finished: deque["Dashboard"] = deque()
_finished_lock = threading.Lock()


class Controls(Protocol):
    """What the buttons do. Each may be called from any thread."""

    def cancel(self, run_id: str) -> None: ...
    def answer(self, run_id: str, node: str, decision: Decision, note: str) -> None: ...
    def rerun_from(self, node: str) -> None: ...
    def stored_runs(self) -> list[tuple[str, str]]: ...
    def stored_events(self, run_id: str) -> list[AnyEvent]: ...


class _Widget(anywidget.AnyWidget):
    _esm = script("widget")
    _css = stylesheet()
    marker = traitlets.Unicode().tag(sync=True)
    controls = traitlets.Bool().tag(sync=True)


class Dashboard:
    """Listens to a run, and shows it. Its thread lives only while events are expected."""

    def __init__(self, controls: Controls | None = None) -> None:
        self._controls = controls
        self._marker = f"dage-{uuid4().hex}"
        self._queue: deque[AnyEvent | None] = deque()  # None parts one run from the next
        self._lock = threading.RLock()
        self._feed = Feed(Board())
        self._shell: Any = None
        self._widget: ipywidgets.DOMWidget | None = None
        self._stop: threading.Event | None = None  # set while there is a thread to stop
        self._displayed = self._saved = self._run_is_over = self._whole_is_due = False
        self._serial = 0
        self._greeted = False
        self._shown_at = self._repeat_at = 0.0

    def show(self) -> None:
        with self._lock:
            self._shell = get_ipython()
            if _has_audience(self._shell):
                self._widget = widget = _Widget(marker=self._marker, controls=bool(self._controls))
                widget.on_msg(self._on_message)
                view = {"application/vnd.jupyter.widget-view+json": widget.get_view_spec()}
                self._display({**view, "text/plain": "Running…"})
                self._shown_at = monotonic()
            elif hasattr(self._shell, "kernel"):
                self._display({"text/plain": "Running…"})
            self._saved = False
            self._start()

    def __call__(self, event: AnyEvent) -> None:
        self._queue.append(event)
        if self._stop is None:
            self._start()

    def follow(self) -> None:
        """The next events begin another run."""
        self._queue.append(None)

    def finish(self) -> None:
        """Draws all events so far, and leaves the saved form in the cell's output."""
        with self._lock:
            # Before the queue is read, so that an event which comes later starts a new thread.
            stop, self._stop = self._stop, None
            if stop:
                stop.set()
            self._update()
            if self._saved:
                return
            self._save()
            self._saved = True
        self._retire_older()

    def close(self) -> None:
        """Frees the widget. The saved form stays."""
        self.finish()
        self._free()

    def _start(self) -> None:
        self._stop = stop = threading.Event()
        threading.Thread(
            target=self._pump, args=(stop,), name="dage-dashboard", daemon=True
        ).start()

    def _pump(self, stop: threading.Event) -> None:
        while not stop.wait(_TICK) and self._stop is stop:
            with self._lock:
                ended = self._update()
            if ended:
                self.finish()

    def _update(self) -> bool:
        """Sends what has changed, and tells whether that ended the run."""
        changed = ended = False
        for _ in range(len(self._queue)):
            event = self._queue.popleft()
            if event is None:
                self._run_is_over = True
                continue
            if self._run_is_over:
                self._feed, self._run_is_over, self._whole_is_due = Feed(Board()), False, True
            self._feed.board.apply(event)
            changed, self._saved = True, False
            ended = isinstance(event, RunEnded) or (ended and bool(self._feed.board.state.end))
        if self._widget is None or not self._feed.board.infos:
            return ended
        # A page misses what is sent while its script loads, and can't say so to a busy kernel.
        # Until one does, the whole state is repeated, ever more rarely.
        if not self._greeted and (now := monotonic()) >= self._repeat_at:
            self._repeat_at, self._whole_is_due = now + (now - self._shown_at) / 2, True
        if changed or self._whole_is_due:
            update = self._feed.whole() if self._whole_is_due else self._feed.changes()
            self._serial, self._whole_is_due = self._serial + 1, False
            self._send({"kind": "update", "serial": self._serial, **update})
        return ended

    def _send(self, message: Message) -> None:
        # As a buffer, which the kernel and the server pass on without walking through it.
        if widget := self._widget:
            widget.send({}, [json.dumps(message, separators=(",", ":")).encode()])

    def _save(self) -> None:
        if self._shell:
            self._display(saved_form(self._feed.board, self._marker))

    def _display(self, bundle: dict[str, Any]) -> None:
        self._shell.display_pub.publish(
            bundle, transient={"display_id": self._marker}, update=self._displayed
        )
        self._displayed = True

    def _retire_older(self) -> None:
        with _finished_lock:
            if self._widget and self not in _finished:
                _finished.append(self)
            older = [_finished.popleft() for _ in range(len(_finished) - _MOST_LIVE)]
        for dashboard in older:
            if dashboard._stop is None:  # one that runs again joins the line when it ends
                dashboard._free()

    def _free(self) -> None:
        with self._lock:
            widget, self._widget = self._widget, None
        if widget:
            widget.on_msg(self._on_message, remove=True)
            widget.layout.close()
            widget.close()

    def _on_message(self, _widget: object, message: Message, _buffers: object) -> None:
        try:
            self._obey(message)
        except Exception as error:  # Jupyter would hide it in its log console.
            self._send({"kind": "problem", "text": str(error) or type(error).__name__})

    def _obey(self, message: Message) -> None:
        match message:
            case {"kind": "hello"}:
                with self._lock:
                    self._greeted = self._whole_is_due = True
                    ended = self._update()
                if ended:
                    self.finish()
            case {"kind": "runs"} if self._controls:
                runs = self._controls.stored_runs()[:_MOST_STORED_RUNS]
                self._send({"kind": "runs", "runs": runs})
            case {"kind": "overlay"}:
                with self._lock:
                    if not self._saved:
                        self._save()
            case {"kind": "open", "run": str(run_id)} if self._controls:
                stored = Feed(Board(self._controls.stored_events(run_id)))
                self._send({"kind": "stored", **stored.whole()})
            case {"run": str(run_id)} if self._controls:
                self._press(self._controls, run_id, message)

    def _press(self, controls: Controls, run_id: str, message: Message) -> None:
        """A click can wait long for a busy kernel, so it counts only if its moment still lasts."""
        state = self._feed.board.state
        if state.start is None or state.start.id != run_id or self._run_is_over:
            return
        match message:
            case {"kind": "cancel"} if state.end is None:
                controls.cancel(run_id)
            case {"kind": "answer", "node": str(name), "decision": decision, "note": str(note)}:
                question = state.nodes[name].question
                still_open = question and question.time == message["asked"] and state.end is None
                if still_open and decision in get_args(Decision):
                    controls.answer(run_id, name, decision, note)
            case {"kind": "rerun", "node": str(name)} if state.end:
                controls.rerun_from(name)


def _has_audience(shell: Any) -> bool:
    """nbclient and papermill allow no input, and would store a widget's script in the notebook."""
    kernel = getattr(shell, "kernel", None)
    return bool(kernel and kernel.get_parent().get("content", {}).get("allow_stdin", True))
