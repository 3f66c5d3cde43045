"""How a node ended, with the live values that its events leave out."""

from pathlib import Path
from typing import Any

from msgspec import Struct

from dage_nb.engine.events import NodeStatus

NO_VALUE: Any = object()


class Result(Struct):
    status: NodeStatus = "success"
    output: str = ""  # with its secrets; the head and tail, if there is an `output_file`
    value: Any = NO_VALUE  # where that is more than the output
    output_file: Path | None = None
    hidden: frozenset[str] = frozenset()  # the secrets that are redacted in that file
    error: str = ""
    reason: str = ""
    exit_code: int | None = None
    last_words: str = ""  # the end of both streams, for a repair
    blocked_by: str | None = None
    repairable: bool = False  # the work itself failed, and not the means of running it
    reused: bool = False
    replayed: bool = False

    @property
    def ok(self) -> bool:
        return self.status == "success"

    def fail(self, reason: str, *, repairable: bool = False) -> "Result":
        self.status, self.reason, self.repairable = "failed", reason, repairable
        return self


class NodeFailure(Exception):
    """Fails the node, with this message as the reason."""

    def __init__(self, reason: str, error: str = "") -> None:
        super().__init__(reason)
        self.error = error

    def result(self) -> Result:
        return Result("failed", reason=str(self), error=self.error)


def one_line(text: str, width: int = 300) -> str:
    line = " ".join(text[: width * 4].split())
    return line if len(line) <= width else f"{line[: width - 3]}..."
