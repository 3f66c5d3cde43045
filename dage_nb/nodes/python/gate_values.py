"""Reads a Python gate's value for a "no": False, a failed process, or a column of comparisons."""

import ast
import sys
from collections.abc import Mapping, Sequence
from subprocess import CompletedProcess
from types import CoroutineType, FunctionType, GeneratorType
from typing import Any, NamedTuple

from dage_nb.flow.phrases import listed, one_line

_MOST_NAMED = 5
_GIVE_A_STATUS = ("system", "call")  # os.system and subprocess.call


class Objection(NamedTuple):
    reason: str
    fails: bool = True  # else the value may mean something else, and it is a warning
    repairable: bool = True


def objection_to(value: object, source: str) -> Objection | None:
    """What the value, or else the gate's code in `source`, holds against a pass."""
    return _in_value(value, source) or _unread_comparison(source)


def _in_value(value: object, source: str) -> Objection | None:
    if isinstance(value, CoroutineType | FunctionType | GeneratorType | map):
        return Objection(f"its value is a check that never ran: {_how_to_run(value)}", True, False)
    if type(value).__name__ == "BooleanScalar":  # Arrow's
        value = value.as_py() is True  # type: ignore[attr-defined]
    if _is_boolean(value):
        return None if value else Objection("its value is False")
    if reason := _failed_run(value):
        return Objection(reason)
    if isinstance(value, list | tuple):
        return _in_list(value) or _in_pair(value)
    if isinstance(value, Mapping):
        if all(map(_is_boolean, value.values())) and not all(value.values()):
            names = listed([str(key) for key in value if not value[key]], _MOST_NAMED)
            return Objection(f"its value is False for {names}. End it with `all(…values())`", False)
    elif type(value) is int:
        if value and _ends_with_a_status(source):
            return Objection(f"its command gave status {value}. Use `subprocess.run`", False)
    elif hasattr(type(value), "__array__") and "numpy" in sys.modules:
        return _in_array(value)
    elif type(value).__name__ == "NAType":
        return Objection("its value is <NA>, and not True")
    return None


def _how_to_run(check: Any) -> str:
    if isinstance(check, CoroutineType):
        check.close()
        return f"await {check.__name__}"
    return f"call {check.__name__}" if callable(check) else "put it in `all(…)`"


def _is_boolean(value: object) -> bool:
    """NumPy's and pandas' comparisons give a bool of their own."""
    return type(value).__name__ in ("bool", "bool_")


def _failed_run(value: Any) -> str | None:
    """Why a process or a test run failed, if the value is the result of one that did."""
    if isinstance(value, CompletedProcess) and value.returncode:
        words = value.args if isinstance(value.args, list | tuple) else [value.args]
        command = one_line(" ".join(map(str, words)), 80)
        return f"`{command}` exited with status {value.returncode}"
    package = type(value).__module__.partition(".")[0]
    if package in ("pytest", "_pytest") and isinstance(value, int) and value:
        return f"pytest exited with status {int(value)}"
    if package == "doctest" and getattr(value, "failed", False):
        return f"{value.failed:,} of {value.attempted:,} doctests failed"
    if package == "unittest":
        result = getattr(value, "result", value)
        if hasattr(result, "wasSuccessful") and not result.wasSuccessful():
            return f"{len(result.failures + result.errors):,} of {result.testsRun:,} tests failed"
    return None


def captured_output(value: object) -> str:
    """What a failed process wrote where only its caller could read it, for the repair."""
    streams = (value.stdout, value.stderr) if isinstance(value, CompletedProcess) else ()
    texts = (one.decode(errors="replace") if isinstance(one, bytes) else one for one in streams)
    return "".join(filter(None, texts))


def _in_list(values: Sequence[object]) -> Objection | None:
    if values and all(map(_is_boolean, values)):
        wrong = [str(index) for index, value in enumerate(values) if not value]
        return _not_all_true("items", wrong, len(wrong), len(values))
    if values and all(isinstance(value, CompletedProcess) for value in values):
        return next((Objection(reason) for reason in map(_failed_run, values) if reason), None)
    return None


def _in_pair(values: Sequence[object]) -> Objection | None:
    """A check often returns its result and a message."""
    match values:
        case [passed, str(message)] if _is_boolean(passed) and not passed:
            said = one_line(message, 80)
            return Objection(f'its value is False with "{said}". Use `assert ok, message`', False)
    return None


def _in_array(value: Any) -> Objection | None:
    """Takes whatever NumPy can read: pandas, Polars, Arrow, xarray and so on."""
    numpy = sys.modules["numpy"]
    if not _may_be_boolean(value):
        return None
    array = numpy.asarray(value)
    if array.dtype == object:
        array = _with_missing_as_false(array, declared="bool" in str(_types_of(value)).lower())
    if array is None or array.dtype != bool:
        return None
    if not array.size:
        return Objection("its value is empty, so nothing was checked", fails=False)
    if not array.ndim:
        return None if array else Objection("its value is False")
    rows = numpy.flatnonzero(~array.reshape(len(array), -1).all(axis=1))
    index = getattr(value, "index", None)
    labels = [str(row if callable(index) or index is None else index[row]) for row in rows[:9]]
    objection = _not_all_true("rows", labels, len(rows), len(array))
    if objection and array.ndim == 2 and hasattr(value, "columns"):
        columns = [str(value.columns[one]) for one in numpy.flatnonzero(~array.all(axis=0))]
        return Objection(f"{objection.reason}; in the columns {listed(columns, _MOST_NAMED)}")
    return objection


def _types_of(value: Any) -> list[str]:
    if hasattr(value, "columns"):
        types = value.dtypes if hasattr(value, "dtypes") else value.schema.types
        return [str(one) for one in types]
    return [str(getattr(value, "dtype", None) or getattr(value, "type", "object"))]


def _may_be_boolean(value: Any) -> bool:
    """Asks the types first, so that a large table of data is never converted."""
    return all("bool" in one.lower() or one.lower() == "object" for one in _types_of(value))


def _with_missing_as_false(array: Any, declared: bool) -> Any:
    """None, unless it holds only booleans and missing values, as `str.contains` can give."""
    truths = []
    for cell in array.flat:
        is_missing = cell is None or type(cell).__name__ == "NAType"
        if _is_boolean(cell):
            declared = True
        elif not is_missing and not (isinstance(cell, float) and cell != cell):
            return None
        truths.append(_is_boolean(cell) and bool(cell))
    return sys.modules["numpy"].array(truths, bool).reshape(array.shape) if declared else None


def _not_all_true(noun: str, names: list[str], count: int, total: int) -> Objection | None:
    if not count:
        return None
    which = listed(names, _MOST_NAMED, count)
    return Objection(f"its value is not true for {count:,} of {total:,} {noun}: {which}")


def _statements_of(source: str) -> list[ast.stmt]:
    try:
        return ast.parse(source).body
    except SyntaxError:
        return []


def _unread_comparison(source: str) -> Objection | None:
    """Only the last line gives the gate its value, and not one inside an `if` or a loop."""
    statements = _statements_of(source)
    for part in (part for statement in statements for part in ast.walk(statement)):
        is_bare = isinstance(part, ast.Expr) and isinstance(part.value, ast.Compare)
        if is_bare and part is not statements[-1]:
            code = one_line(ast.unparse(part), 80)
            return Objection(f"nothing reads the result of `{code}`. Put `assert` before it", False)
    return None


def _ends_with_a_status(source: str) -> bool:
    match _statements_of(source)[-1:]:
        case [ast.Expr(ast.Call(ast.Attribute(attr=name) | ast.Name(id=name)))]:
            return name in _GIVE_A_STATUS
    return False
