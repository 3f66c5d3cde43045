"""The handle to a run that goes on in another process's kernel."""

import pickle
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from dage_nb.engine import events as ev
from dage_nb.engine.state import RunState
from dage_nb.flow.problems import DageError, did_you_mean
from dage_nb.headless.messages import Answered, Values
from dage_nb.launch.run import NodeResult, Run
from dage_nb.store.known_secrets import secrets_of
from dage_nb.store.secrets import Secrets


@dataclass(frozen=True, kw_only=True)
class _KernelResult(NodeResult):
    _pickled: bytes | None
    _pickled_frame: bytes | None

    @property
    def value(self) -> Any:
        if self.status == "success" and self._pickled is None:
            raise DageError("this value could not be brought from the replay's kernel.")
        return pickle.loads(self._pickled) if self._pickled else None

    def frame(self) -> Any:
        if self._pickled_frame is None:
            raise DageError("the replay's kernel had no frame for this node. Only a map has one.")
        return pickle.loads(self._pickled_frame)


class KernelRun(Run):
    """It is built from the run's events."""

    def __init__(self, run_id: str, send: Callable[[Answered], None]) -> None:
        self._id, self._send = run_id, send
        self._state, self._ended = RunState(), threading.Event()
        self.sent = Values(run_id)

    @property
    def id(self) -> str:
        return self._id

    @property
    def _folder(self) -> Path:
        if not self.sent.folder:
            raise DageError("the replay's kernel died before this run ended.")
        return Path(self.sent.folder)

    @property
    def _secrets(self) -> Secrets:
        return secrets_of(self._folder.parents[2])

    def hear(self, event: ev.AnyEvent) -> None:
        self._state.apply(event)
        if isinstance(event, ev.RunEnded):
            self._ended.set()

    def cancel(self, *, keep_best: bool = False) -> None:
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
        value, frame = self.sent.values.get(name), self.sent.frames.get(name)
        search = self._state.searches.get(name)
        return _KernelResult(**fields, _search=search, _pickled=value, _pickled_frame=frame)
