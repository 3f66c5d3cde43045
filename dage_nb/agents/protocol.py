"""What a back end is given, and what it must do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from dage_nb.processes.spawn import Processes


class AgentError(Exception):
    """The agent failed. The message is one line that names the cause."""

    def __init__(self, message: str, *, passing: bool = False, detail: str = "") -> None:
        super().__init__(message)
        self.passing = passing  # worth another try: 429, 5xx or a stall
        self.detail = detail  # such as the end of the program's stderr


class Reporter(Protocol):
    """Takes what an agent does as it happens. Call it on the loop that runs the agent."""

    def say(self, text: str) -> None:
        """A piece of a message, with its own line ends."""

    def log(self, text: str) -> None:
        """Diagnostics, such as the program's stderr."""

    def tool(self, name: str, detail: str) -> None:
        """A tool call, with its main argument."""

    def usage(self, tokens: int | None, cost_usd: float | None, cache_reads: int = 0) -> None:
        """What was spent since the last call. None is unknown. `tokens` includes `cache_reads`."""

    def warn(self, message: str) -> None:
        """Something that puts the answer in doubt, such as a denied tool, with the fix."""


class Remainder(NamedTuple):
    """What is left of the run's budget. None is no limit."""

    usd: float | None = None
    tokens: int | None = None  # cache reads don't count


@dataclass(frozen=True, kw_only=True)
class Request:
    node: str
    prompt: str
    cwd: Path
    notes: Path  # the agent may write its output here; nothing else is in that folder
    env: Mapping[str, str]  # all of the environment, with DAGE_NODE and DAGE_NOTES
    processes: Processes
    reporter: Reporter
    system: str = ""  # skills and a persona, added to the back end's own instructions
    model: str | None = None  # the node's `model`, which wins over the one in the spec
    schema: Mapping[str, Any] | None = None  # for a back end that can hold its answer to one
    read_only: bool = False
    bypass_permissions: bool = False
    remainder: Callable[[], Remainder] = Remainder  # as it is now; other nodes spend too


class Backend(Protocol):
    """Made by calling its class with the part of the spec after the colon, or with ""."""

    def problem(self, env: Mapping[str, str], model: str | None) -> str | None:
        """Why it can't run here, with the fix. Spends nothing, and sends no request."""

    async def run(self, request: Request) -> str:
        """Returns the agent's last message, or raises AgentError. Stops when cancelled."""
