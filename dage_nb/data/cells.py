"""Reads a table, a series or an array into Python values, with None for each missing one."""

import struct
from collections.abc import Container, Hashable, Iterable
from decimal import Decimal
from typing import Any

from dage_nb.data.shapes import library_of, shape_of

_NAMES_OF_VALUE_COUNTS = ("count", "proportion")  # its index holds the values that were counted


def is_missing(value: object) -> bool:
    """Whether it is None, NaN, NaT, pandas' NA or NumPy's masked constant."""
    if isinstance(value, float | Decimal):
        return bool(value != value)
    if library_of(type(value)) in ("pandas", "numpy"):
        name = type(value).__name__
        if name in ("NAType", "NaTType", "MaskedConstant"):
            return True
        return name.startswith(("float", "datetime64", "timedelta64")) and bool(value != value)
    return value is None


def columns_of(table: Any) -> dict[Hashable, list[Any]]:
    """The table's cells by column. An index that holds labels comes first, as columns too."""
    own = native_columns(table)
    names = distinct(name for name, _ in own)
    columns = {name: values_of(column) for name, (_, column) in zip(names, own, strict=True)}
    labels: dict[Hashable, list[Any]] = {}
    for name, values in labels_of(table):
        if columns.get(name) != values:  # as after `set_index(name, drop=False)`
            labels[free_name(name, {*columns, *labels}, "_index")] = values
    return labels | columns


def rows_of(table: Any) -> list[dict[Hashable, Any]]:
    columns = columns_of(table)
    if not columns:
        return [{} for _ in range(len(table))]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def native_columns(table: Any) -> list[tuple[Hashable, Any]]:
    """Each column's name, and the column as its library's series. Names may repeat."""
    if _library(table) == "pandas":
        return list(table.items())
    if _library(table) == "pyarrow":  # narwhals refuses the repeated names that Arrow allows
        return list(zip(table.column_names, table.columns, strict=True))
    import narwhals.stable.v2 as nw

    return [(one.name, one.to_native()) for one in nw.from_native(table).iter_columns()]


def labels_of(data: Any) -> list[tuple[Hashable, list[Any]]]:
    """The levels of a pandas index, by name. Bare row numbers are no labels."""
    shape = shape_of(data)
    if not shape or shape.library != "pandas" or shape.class_name not in ("DataFrame", "Series"):
        return []
    index = data.index
    is_bare = index.nlevels == 1 and index.name is None
    is_tally = shape.class_name == "Series" and str(data.name) in _NAMES_OF_VALUE_COUNTS
    if is_bare and (index.empty or (index.dtype.kind in "iu" and not is_tally)):
        return []
    unnamed = "index" if index.nlevels == 1 else "level_{}"
    return [
        (unnamed.format(i) if name is None else name, values_of(index.get_level_values(i)))
        for i, name in enumerate(index.names)
    ]


def integer_ids(table: Any) -> list[int]:
    """A pandas index that `labels_of` leaves out, unless it just counts up from 0.

    A count may repeat a number, as in the table of a map with a grid.
    """
    if _library(table) != "pandas" or labels_of(table):
        return []
    distinct_ids = table.index.unique().tolist()
    is_count = (
        distinct_ids == list(range(len(distinct_ids))) and table.index.is_monotonic_increasing
    )
    return [] if is_count else list(table.index.tolist())


def values_of(series: Any) -> list[Any]:
    """The cells of a series, or those along an array's first axis."""
    if _library(series) == "numpy":
        return _array_values(series)
    values = raw_values(series)
    dtype = series.type if _library(series) == "pyarrow" else series.dtype
    if str(dtype).lower() in ("float32", "float", "float[pyarrow]"):
        return [None if is_missing(value) else _shortest(value) for value in values]
    return [value if type(value) is str or not is_missing(value) else None for value in values]


def raw_values(series: Any) -> list[Any]:
    """The cells as the library gives them, with its own marks for those that are missing."""
    if _library(series) == "pandas":
        return list(series.tolist())
    import narwhals.stable.v2 as nw

    if _library(series) == "pyarrow" and not hasattr(series, "chunks"):
        return list(series.to_pylist())  # narwhals takes only chunked arrays
    return list(nw.from_native(series, series_only=True).to_list())


def _array_values(array: Any) -> list[Any]:
    if array.ndim > 1:
        return list(array.__array__() if type(array).__name__ == "matrix" else array)
    if names := array.dtype.names:
        columns = [_array_values(array[name]) for name in names]
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    # `tolist` would turn a time in nanoseconds into a bare number.
    values = array if array.dtype.kind in "mM" else array.tolist()
    return [None if is_missing(value) else value for value in values]


def _shortest(single: float) -> float:
    """A 32-bit float by the fewest digits that mean it: 0.1, and not 0.10000000149011612."""
    for digits in range(6, 9):
        rounded = float(f"{single:.{digits}g}")
        if abs(rounded) < 3.4e38 and struct.pack("f", rounded) == struct.pack("f", single):
            return rounded
    return float(f"{single:.9g}")


def column_text(name: Hashable) -> str:
    """A column's name as text. The levels of a multi-level name are joined by dots."""
    if isinstance(name, tuple):
        return ".".join(column_text(part) for part in name if part != "")
    return str(name.isoformat() if hasattr(name, "isoformat") else name)


def distinct(names: Iterable[Hashable]) -> list[Hashable]:
    """The names, with a repeated one numbered as pandas' `read_csv` does: a, a.1, a.2."""
    given = list(names)
    reserved, taken = set(map(column_text, given)), set[str]()
    for position, name in enumerate(given):
        text, number = column_text(name), 0
        while text in taken or (number and text in reserved):
            number += 1
            text = given[position] = f"{column_text(name)}.{number}"
        taken.add(text)
    return given


def free_name(name: Hashable, taken: Container[Hashable], suffix: str) -> Hashable:
    while name in taken:
        name = column_text(name) + suffix
    return name


def _library(data: object) -> str:
    shape = shape_of(data)
    assert shape
    return shape.library
