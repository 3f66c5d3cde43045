"""A run that was started from a cell: its dashboard, its buttons, and the wait for its end."""

import asyncio
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from weakref import WeakSet

from msgspec import structs

from dage_nb.cli.progress import Progress
from dage_nb.cli.questions import TerminalQuestions, answer_to, choices, give_up, question_text
from dage_nb.dashboard.widget import Dashboard
from dage_nb.engine import events as ev
from dage_nb.flow.problems import FlowError
from dage_nb.jupyter.kernel import (
    hears_clicks_while_awaiting,
    is_headless,
    may_click_on_subshell,
    subshell_for_clicks,
)
from dage_nb.jupyter.run_views import StoredRuns
from dage_nb.jupyter.runs_panel import RunReporter
from dage_nb.launch.execution import forecast_events
from dage_nb.launch.plan import Plan, is_declared_item
from dage_nb.launch.run import Run, start
from dage_nb.reuse.decision import FORCED_CAUSE
from dage_nb.runtime.options import Options

_POLL_SECONDS = 0.1
_HELLO_SECONDS = 10  # for the page to load a dashboard, and greet the kernel
_DEAF = "Answer in the field under the cell. Interrupting the kernel cancels the run."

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


class Watch:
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
        self.variable: str | None = None  # of the notebook, which a re-run is given to
        self.on_rerun: Callable[[], None] = lambda: None
        runs = StoredRuns(plan.root)
        self._is_deaf = False  # while the kernel waits in a way that hears no button
        self._expects_subshell, self._began = may_click_on_subshell(shell), time.monotonic()
        self._questions: deque[ev.NodeWaiting] = deque()
        self._dashboard = Dashboard(runs, self) if hasattr(shell, "kernel") else None
        self._terminal: TerminalQuestions | None = None
        self._listeners: list[ev.Listener] = [self._note_question, *listeners]
        if self._dashboard:
            self._listeners += [self._dashboard, RunReporter(self._dashboard, runs)]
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
        """Blocks the kernel. Interrupt cancels the run.

        Questions go through `input`, unless the page's clicks reach us on a subshell.
        """
        run = self.run
        try:
            # In a cell that awaits, the kernel's own handler would wait for the next `await`.
            with on_interrupt(signal.default_int_handler), self._deaf():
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
            if not hears_clicks_while_awaiting(self._shell):
                with self._deaf():
                    while run.status == "running":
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

    def obstacle(self) -> str:
        has_subshell = self._dashboard and self._dashboard.is_heard_on_subshell
        return _DEAF if self._is_deaf and not has_subshell else ""

    def can_rerun(self) -> bool:
        return self.plan.responder is None  # a replay always runs whole

    def cancel(self, run_id: str, keep_best: bool = False) -> None:
        if run_id == self.run.id:
            self.run.cancel(keep_best=keep_best)

    def answer(
        self, run_id: str, node: str, decision: ev.Decision, note: str, agent: str | None = None
    ) -> None:
        if run_id == self.run.id:
            self.run.answer(node, decision, note, agent=agent)

    def would_rerun(self, nodes: Sequence[str]) -> list[tuple[str, str]]:
        events = forecast_events(self._plan_to_rerun(nodes))
        return [
            (event.node, event.cause.removesuffix(FORCED_CAUSE).removesuffix(": "))
            for event in events
            if isinstance(event, ev.ReuseForecast) and not (event.reusable or event.idle)
        ]

    def rerun_from(self, run_id: str, nodes: Sequence[str]) -> None:
        if run_id != self.run.id:  # a second click
            return
        self.plan = self._plan_to_rerun(nodes)
        self._questions.clear()
        earlier, self.run = self.run, start(self.plan, self._listeners)
        self._hand_over(earlier)

    def _hand_over(self, earlier: Run) -> None:
        """Makes the notebook's variable give the run that the dashboard now shows."""
        variables = self._shell.user_ns
        holders = (name for name, value in list(variables.items()) if value is earlier)
        self.variable = self.variable or next((n for n in holders if not n.startswith("_")), None)
        if self.variable and isinstance(variables.get(self.variable), Run):
            variables[self.variable] = self.run
            self.on_rerun()

    def _plan_to_rerun(self, nodes: Sequence[str]) -> Plan:
        names: dict[str, None] = {}
        for node in nodes:
            is_item = is_declared_item(self.plan.graph, node)
            names |= dict.fromkeys([node] if is_item else self.run._declared_behind(node))
        again = structs.replace(self._options, from_nodes=tuple(names), alone=True, force=False)
        return _refuse_twin(self._prepare(again))

    @contextmanager
    def _deaf(self) -> Iterator[None]:
        try:
            self._set_deaf(True)
            yield
        finally:
            self._set_deaf(False)

    def _set_deaf(self, is_deaf: bool) -> None:
        self._is_deaf = is_deaf
        if self._dashboard:
            uses_subshell = is_deaf and self._expects_subshell
            self._dashboard.subshell = subshell_for_clicks if uses_subshell else None
            self._dashboard.refresh()

    def _finish(self) -> None:
        if self._dashboard:
            self._dashboard.finish()

    def _note_question(self, event: ev.AnyEvent) -> None:
        # Under `dage run NOTEBOOK` a run can ask though its cell can't: the terminal answers.
        if isinstance(event, ev.NodeWaiting) and self._options.can_ask:
            self._questions.append(event)

    def _is_asked_again(self, question: ev.NodeWaiting) -> bool:
        """Whether the files have changed under a review, which its next question shows."""
        return any(later.node == question.node for later in self._questions)

    def _ask(self, run: Run) -> None:
        may_get_subshell = (
            self._expects_subshell and time.monotonic() < self._began + _HELLO_SECONDS
        )
        while self._questions and self.obstacle() and not may_get_subshell:
            question = self._questions.popleft()
            if run[question.node].status != "waiting" or self._is_asked_again(question):
                continue
            try:
                answer = answer_to(question, partial(_read_reply, run, question))
                if not self._is_asked_again(question) or answer.decision in ("reject", "revise"):
                    run.answer(answer.node, answer.decision, answer.note, agent=answer.agent)
            except EOFError:
                give_up(run, question, "the notebook gave no answer")


def _read_reply(run: Run, question: ev.NodeWaiting, prompt: str) -> str:
    if run[question.node].status != "waiting":  # it timed out
        raise EOFError
    return input(f"{question_text(question)}\n{prompt}" if prompt == choices(question) else prompt)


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
