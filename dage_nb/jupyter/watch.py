"""A run that was started from a cell: its dashboard, its buttons, and the wait for its end."""

import asyncio
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any
from weakref import WeakSet

from msgspec import structs

from dage_nb.cli.progress import Progress, plain
from dage_nb.cli.questions import TerminalQuestions, choices, decision_in
from dage_nb.cli.stored import run_label
from dage_nb.dashboard.widget import Dashboard
from dage_nb.engine import events as ev
from dage_nb.flow.problems import FlowError
from dage_nb.jupyter.kernel import hears_clicks_while_awaiting, is_headless
from dage_nb.launch.plan import Plan
from dage_nb.launch.run import Run, start
from dage_nb.runtime.options import Options
from dage_nb.store.journal import read_events
from dage_nb.store.runs import JOURNAL, find_run, run_folders

_POLL_SECONDS = 0.1
_MOST_OFFERED = 50

_watches: "WeakSet[Watch]" = WeakSet()  # a run that is going keeps its own alive


def in_notebook(shell: Any, options: Options) -> Options:
    can_ask = not is_headless(shell) if hasattr(shell, "kernel") else sys.stdin.isatty()
    return structs.replace(
        options,
        can_ask=can_ask,
        cache_agents=True,
        namespace=shell.user_ns,
        loop=asyncio._get_running_loop(),
    )


def going() -> "list[Watch]":
    return [watch for watch in _watches if watch.run.status == "running"]


class StoredRuns:
    """The controls of a dashboard that has no run of its own."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def stored_runs(self) -> list[tuple[str, str]]:
        folders = run_folders(self._root)[:_MOST_OFFERED]
        return [(folder.name, _label(folder)) for folder in folders]

    def stored_events(self, run_id: str) -> list[ev.AnyEvent]:
        return read_events(find_run(self._root, run_id))

    def cancel(self, run_id: str) -> None:
        raise FlowError("this is a stored view. `%dage cancel` stops the runs of this kernel.")

    def answer(self, run_id: str, node: str, decision: ev.Decision, note: str) -> None:
        raise FlowError("this is a stored view. Answer where the run was started.")

    def rerun_from(self, node: str) -> None:
        raise FlowError(f"this is a stored view. Use `%dage run --from {node}`.")


class Watch(StoredRuns):
    def __init__(
        self,
        shell: Any,
        options: Options,
        prepare: Callable[[Options], Plan],
        quiet: bool = False,
        listeners: Iterable[ev.Listener] = (),
    ) -> None:
        """Starts the run. `prepare` reads the flow as it is at the time of each start.

        A `quiet` run writes nothing to a terminal. `listeners` also hear each run's events.
        """
        self._shell, self._options, self._prepare = shell, options, prepare
        self.plan = plan = _refuse_twin(prepare(options))
        super().__init__(plan.root)
        self._questions: deque[ev.NodeWaiting] = deque()
        self._dashboard = Dashboard(self) if hasattr(shell, "kernel") else None
        self._terminal: TerminalQuestions | None = None
        self._listeners: list[ev.Listener] = [self._note_question, *listeners]
        if self._dashboard:
            self._listeners.append(self._dashboard)
            self._dashboard.show()
        elif not quiet:
            progress = Progress()
            self._terminal = TerminalQuestions(progress)
            self._listeners += [progress, self._terminal]
        try:
            self.run = start(plan, self._listeners)
        except BaseException:
            if self._dashboard:
                self._dashboard.close()
            raise
        _watches.add(self)

    def wait(self) -> Run:
        """Blocks the kernel, so questions go through `input`. Interrupt cancels the run."""
        run = self.run
        try:
            # In a cell that awaits, the kernel's own handler would wait for the next `await`.
            with on_interrupt(signal.default_int_handler):
                if self._terminal:
                    self._terminal.serve(run)
                while run.wait(_POLL_SECONDS).status == "running":
                    self._ask(run)
                run.wait()  # the status is final a moment before the last listener is done
        except KeyboardInterrupt:
            self.stop()
            raise
        self._finish()
        return run

    async def wait_async(self) -> Run:
        """Leaves the kernel free to hear the buttons."""
        run = self.run
        try:
            while not hears_clicks_while_awaiting(self._shell) and run.status == "running":
                with on_interrupt(signal.default_int_handler):
                    self._ask(run)
                await asyncio.sleep(_POLL_SECONDS)
        except (asyncio.CancelledError, KeyboardInterrupt):
            run.cancel()
            raise
        finally:
            try:
                await run.wait_async()
            finally:
                self._finish()
        return run

    def stop(self) -> Run:
        self.run.cancel()
        self.run.wait()
        self._finish()
        return self.run

    def cancel(self, run_id: str) -> None:
        if run_id == self.run.id:
            self.run.cancel()

    def answer(self, run_id: str, node: str, decision: ev.Decision, note: str) -> None:
        if run_id == self.run.id:
            self.run.answer(node, decision, note)

    def rerun_from(self, node: str) -> None:
        assert self._dashboard
        if self.run.status == "running":  # a second click
            return
        again = structs.replace(
            self._options, from_nodes=self.run._declared_behind(node), force=False
        )
        self.plan = _refuse_twin(self._prepare(again))
        self._dashboard.follow()
        self._questions.clear()
        self.run = start(self.plan, self._listeners)

    def _finish(self) -> None:
        if self._dashboard:
            self._dashboard.finish()

    def _note_question(self, event: ev.AnyEvent) -> None:
        if isinstance(event, ev.NodeWaiting):
            self._questions.append(event)

    def _ask(self, run: Run) -> None:
        while self._questions:
            question = self._questions.popleft()
            text = plain(f"{question.node}: {question.question}\n{question.proposal}").rstrip()
            try:
                while run[question.node].status == "waiting":
                    if decision := decision_in(input(f"{text}\n{choices(question)}"), question):
                        note = input("Note: ") if decision == "edit" else ""
                        run.answer(question.node, decision, note)
                        break
            except EOFError:
                run.answer(question.node, "reject", "the notebook gave no answer")


def _label(folder: Path) -> str:
    """Every dashboard asks for these, and each costs the reading of a whole journal."""
    has_ended = (folder / "results.json").exists()
    return (
        _lasting_label(folder, (folder / JOURNAL).stat().st_size)
        if has_ended
        else run_label(folder)
    )


@lru_cache(maxsize=2 * _MOST_OFFERED)
def _lasting_label(folder: Path, _journal_size: int) -> str:
    return run_label(folder)


def _refuse_twin(plan: Plan) -> Plan:
    """Running a `--background` cell twice would pay for every agent twice."""
    for watch in going() if plan.options.command else ():
        same_flow = watch.plan.options.flow == plan.options.flow and watch.plan.root == plan.root
        if same_flow and watch.plan.options.command == plan.options.command:
            raise FlowError(
                f"this flow is still running, as {watch.run.id}. Wait, or use `%dage cancel`."
            )
    return plan


@contextmanager
def on_interrupt(handler: Callable[[int, Any], object]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # a subshell gets no signals
        yield
        return
    before = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
