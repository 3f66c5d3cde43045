"""The handle to a run that goes on in another process's kernel."""

import pickle
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from dage_nb.engine import events as ev
from dage_nb.engine.state import RunState
from dage_nb.flow.problems import DageError, did_you_mean
from dage_nb.headless.messages import Answered
from dage_nb.launch.run import NodeResult, Run


@dataclass(frozen=True, kw_only=True)
class _KernelResult(NodeResult):
    _pickled: bytes | None

    @property
    def value(self) -> Any:
        if self.status == "success" and self._pickled is None:
            raise DageError("this value could not be brought from the replay's kernel.")
        return pickle.loads(self._pickled) if self._pickled else None


class KernelRun(Run):
    """It is built from the run's events."""

    def __init__(self, run_id: str, send: Callable[[Answered], None]) -> None:
        self._id, self._send = run_id, send
        self._state, self._ended = RunState(), threading.Event()
        self._values: dict[str, bytes] = {}

    @property
    def id(self) -> str:
        return self._id

    def hear(self, event: ev.AnyEvent) -> None:
        self._state.apply(event)
        if isinstance(event, ev.RunEnded):
            self._ended.set()

    def cancel(self) -> None:
        """Nobody but its kernel holds it before it has ended."""

    def answer(
        self,
        node: str,
        decision: ev.Decision = "approve",
        note: str = "",
        *,
        agent: str | None = None,
    ) -> None:
        self._send(Answered(self._id, ev.NodeAnswered(node, decision, note, agent)))

    def wait(self, timeout: float | None = None) -> Self:
        self._ended.wait(timeout)
        return self

    async def wait_async(self) -> Self:
        return self.wait()

    def __getitem__(self, name: str) -> NodeResult:
        if name not in self._state.nodes:
            raise KeyError(f"there is no node {name!r}.{did_you_mean(str(name), self)}")
        fields: dict[str, Any] = {**self._state.nodes[name].report(), "_job": None}
        return _KernelResult(**fields, _pickled=self._values.get(name))
