"""The plain code that this kernel has run, in its order."""

from types import TracebackType
from typing import Any, NamedTuple

from dage_nb.jupyter.kernel import request
from dage_nb.jupyter.plain_cells.statements import Statement, statements_of
from dage_nb.launch.run import RunFailed


class Execution(NamedTuple):
    cell: str  # its id. Empty if it ran before we were loaded, or in no cell.
    prompt: int | None  # the number in it
    source: str
    done: tuple[Statement, ...]  # those that ran to their end
    broken: Statement | None = None  # the one that stopped half way
    has_failed: bool = False
    is_from_console: bool = False


class Executions(list[Execution]):
    def __init__(self, shell: Any) -> None:
        """Begins with the cells that ran before we were loaded."""
        self._shell = shell
        history = shell.history_manager
        self._earlier = list(enumerate(history.input_hist_raw))[1:]
        running = request(shell).get("content", {}).get("code", "").strip()
        if self._earlier and self._earlier[-1][1].strip() == running:
            self._earlier.pop()
        self._failed = set(getattr(history, "exceptions", ()))  # IPython 9 keeps them

    def so_far(self) -> list[Execution]:
        """Parses the earlier cells only now, since most front ends never ask."""
        earlier = [
            Execution("", count, source, (), has_failed=True)
            if count in self._failed
            else Execution("", count, source, statements_of(source))
            for count, source in self._earlier
        ]
        return [*earlier, *self]

    def after_cell(self, result: Any) -> None:
        if not result or not result.info or not result.info.store_history:
            return
        metadata = request(self._shell).get("metadata") or {}
        source, error = result.info.raw_cell, result.error_in_exec
        done, broken = statements_of(source), None
        if result.error_before_exec:
            done = ()
        elif error:
            done, broken = _until_error(done, error)
        cell, count = metadata.get("cellId") or "", result.execution_count
        is_from_console = "dage" not in metadata
        self.append(
            Execution(cell, count, source, done, broken, not result.success, is_from_console)
        )

    def note_rerun(self, cell: str, source: str) -> None:
        """A button has given the variable of this cell's `%dage run` a new run."""
        runs = tuple(one for one in statements_of(source) if one.starts_run and one.is_simple)
        self.append(Execution(cell, None, "", runs[:1]))


def _until_error(
    statements: tuple[Statement, ...], error: BaseException
) -> tuple[tuple[Statement, ...], Statement | None]:
    """The statements that ended before the error, and the one that it broke off, if that counts."""
    line = _line_in_cell(error.__traceback__)
    done = tuple(one for one in statements if one.last_line < line)
    failing = next(iter(statements[len(done) :]), None)
    if failing and failing.starts_run and failing.is_simple and isinstance(error, RunFailed):
        return (*done, failing), None  # its variable is set all the same
    return done, None if not failing or failing.is_simple else failing


def _line_in_cell(traceback: TracebackType | None) -> int:
    """That of the innermost cell, since `%%time` runs its body as another."""
    line = 0
    while traceback:
        frame = traceback.tb_frame
        is_cell = (
            frame.f_globals.get("__name__") == "__main__" and frame.f_locals is frame.f_globals
        )
        if is_cell and (not line or frame.f_code.co_filename.startswith("<timed")):
            line = traceback.tb_lineno
        traceback = traceback.tb_next
    return line
