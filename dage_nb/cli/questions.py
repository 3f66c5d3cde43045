"""Puts a run's approvals and replans to the person at the terminal."""

import select
import sys
from queue import SimpleQueue

from dage_nb.cli.progress import Progress, plain
from dage_nb.engine import events as ev
from dage_nb.launch.run import Run

_DECISIONS: dict[str, ev.Decision] = {"a": "approve", "y": "approve", "r": "reject", "n": "reject"}


def choices(question: ev.NodeWaiting) -> str:
    return "[a]pprove or [r]eject? " if question.proposal else "[a]pprove, [r]eject or [e]dit? "


def decision_in(reply: str, question: ev.NodeWaiting) -> ev.Decision | None:
    """Only a whole word or its first letter counts: "abort" must not approve."""
    word = reply.strip().lower()
    if word in ("e", "edit") and not question.proposal:
        return "edit"
    return _DECISIONS[word[0]] if word in (*_DECISIONS, "approve", "yes", "reject", "no") else None


class TerminalQuestions:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._questions: SimpleQueue[ev.NodeWaiting | None] = SimpleQueue()

    def __call__(self, event: ev.AnyEvent) -> None:
        if isinstance(event, ev.NodeWaiting):
            self._questions.put(event)
        elif isinstance(event, ev.RunEnded):
            self._questions.put(None)

    def serve(self, run: Run) -> None:
        """Returns when the run has ended."""
        while question := self._questions.get():
            try:
                self._ask(run, question)
            except EOFError:
                run.answer(question.node, "reject", "the terminal gave no answer")
            finally:
                self._progress.release()

    def _ask(self, run: Run, question: ev.NodeWaiting) -> None:
        self._progress.hold(
            plain(f"? {question.node}: {question.question}\n{question.proposal}").rstrip() + "\n"
        )
        decision = None
        while not decision:
            decision = decision_in(self._read(choices(question), run, question), question)
        run.answer(
            question.node,
            decision,
            self._read("Note: ", run, question) if decision == "edit" else "",
        )

    def _read(self, prompt: str, run: Run, question: ev.NodeWaiting) -> str:
        self._progress.hold(prompt)
        while not select.select([sys.stdin], [], [], 0.2)[0]:
            if run[question.node].status != "waiting":  # it timed out
                raise EOFError
        if not (line := sys.stdin.readline()):
            raise EOFError
        return line
