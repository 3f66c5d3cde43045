"""Gives each Python node its own prints, displays and figures, also when several run at once.

The process has one stdout, one display publisher and one pyplot. While a run has Python nodes,
each is replaced by a stand-in that asks a context variable whose turn it is.
"""

import base64
import io
import re
import sys
import threading
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, Self, TypeVar

from dage_nb.engine import events as ev
from dage_nb.flow.programs import Program
from dage_nb.nodes.capture import Capture
from dage_nb.nodes.context import RunContext

_T = TypeVar("_T")

_current: ContextVar["Routed | None"] = ContextVar("dage_node", default=None)
_lock = threading.Lock()
_runs: set[RunContext] = set()
_may_plot = lru_cache(maxsize=256)(
    re.compile(r"matplotlib|seaborn|\.(?:plot|hist|boxplot)\b").search
)
_RICH_TYPES = ("text/html", "image/png", "image/jpeg", "image/svg+xml", "text/markdown")
_LARGEST_DISPLAY = 4 << 20
_MOST_DISPLAYS = 100


class Routed:
    """Within it, this thread's or task's output belongs to the node."""

    def __init__(self, capture: Capture, program: Program) -> None:
        self.capture, self._program = capture, program
        self.figures: OrderedDict[int, Any] = OrderedDict()
        self._displays = 0

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        if "matplotlib" in sys.modules or _may_plot(self._program.source):
            _route_figures()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            while self.figures:
                image = io.BytesIO()
                figure = self.figures.popitem(last=False)[1].canvas.figure
                figure.savefig(image, format="png", bbox_inches="tight")
                self.display({"image/png": image.getvalue(), "text/plain": repr(figure)})
        finally:
            _current.reset(self._token)

    def show(self, value: _T) -> _T:
        """Displays a value that has a rich form, as a cell would."""
        shell = _shell() if type(value).__module__ != "builtins" else None
        if shell and not any(m.canvas.figure is value for m in self.figures.values()):
            data = shell.display_formatter.format(value, include=(*_RICH_TYPES, "text/plain"))[0]
            if data.keys() - {"text/plain"}:
                self.display(data)
        return value

    def display(self, data: Mapping[str, Any]) -> None:
        bundle = {
            kind: base64.b64encode(part).decode() if isinstance(part, bytes) else part
            for kind, part in data.items()
            if isinstance(part, str | bytes) and len(part) <= _LARGEST_DISPLAY
        }
        self._displays += 1
        if self._displays <= _MOST_DISPLAYS:
            self.capture.notify(ev.NodeDisplayed(self.capture.job.name, bundle))
        else:
            self.capture.write("stdout", f"{bundle.get('text/plain', '')}\n")


def in_node() -> bool:
    return _current.get() is not None


def route_output(run: RunContext) -> None:
    """Lasts until the run closes."""
    if run in _runs and isinstance(sys.stdout, _Stream):
        return
    with _lock:
        for name in ("stdout", "stderr"):
            if not isinstance(getattr(sys, name), _Stream):
                setattr(sys, name, _Stream(getattr(sys, name), name))
        if (shell := _shell()) and not isinstance(shell.display_pub.publish, _Publish):
            publisher = shell.display_pub
            publisher.publish = _Publish(publisher.publish)
            publisher.clear_output = _Clear(publisher.clear_output)
        _runs.add(run)
        run.cleanups.append(lambda: _unroute(run))


def _unroute(run: RunContext) -> None:
    with _lock:
        _runs.discard(run)
        if _runs:
            return
        for name in ("stdout", "stderr"):
            if isinstance(stream := getattr(sys, name), _Stream):
                setattr(sys, name, stream.original)
        if (shell := _shell()) and isinstance(shell.display_pub.publish, _Publish):
            publisher = shell.display_pub
            publisher.publish = publisher.publish.original
            publisher.clear_output = publisher.clear_output.original


def _shell() -> Any:
    return (
        sys.modules["IPython"].get_ipython() if "IPython.core.getipython" in sys.modules else None
    )


class _Stream:
    def __init__(self, original: Any, name: ev.Stream) -> None:
        self.original, self._name = original, name

    def write(self, text: str) -> int:
        if (routed := _current.get()) is None:
            return self.original.write(text)  # type: ignore[no-any-return]
        routed.capture.write(self._name, text)
        return len(text)

    def writelines(self, lines: Iterator[str]) -> None:
        self.write("".join(lines))

    def flush(self) -> None:
        if _current.get() is None:
            self.original.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.original, name)


class _Publish:
    def __init__(self, original: Any) -> None:
        self.original = original

    def __call__(self, data: Mapping[str, Any], *args: Any, **options: Any) -> None:
        if routed := _current.get():
            routed.display(data)
        else:
            self.original(data, *args, **options)


class _Clear:
    """A node that clears its output must not wipe the dashboard."""

    def __init__(self, original: Any) -> None:
        self.original = original

    def __call__(self, *args: Any, **options: Any) -> None:
        if not in_node():
            self.original(*args, **options)


def _route_figures() -> None:
    try:
        from matplotlib._pylab_helpers import Gcf
    except ImportError:
        return
    with _lock:
        if not isinstance(Gcf.figs, _Figures):
            Gcf.figs = _Figures(Gcf.figs)  # type: ignore[assignment]


class _Figures:
    """pyplot's table of open figures. It stays in place, and outside nodes is the original."""

    def __init__(self, original: OrderedDict[int, Any]) -> None:
        self._original = original

    @property
    def _table(self) -> OrderedDict[int, Any]:
        routed = _current.get()
        return routed.figures if routed else self._original

    def __getattr__(self, name: str) -> Any:
        return getattr(self._table, name)

    def __getitem__(self, number: int) -> Any:
        return self._table[number]

    def __setitem__(self, number: int, manager: Any) -> None:
        self._table[number] = manager

    def __iter__(self) -> Iterator[int]:
        return iter(self._table)

    def __len__(self) -> int:
        return len(self._table)
