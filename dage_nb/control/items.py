"""What a map runs: each item of `over`, times each combination of `grid`, times `samples`."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from dage_nb.data.cells import column_text, is_missing, rows_of, values_of
from dage_nb.data.frames import first_rows
from dage_nb.data.shapes import shape_of
from dage_nb.flow import limits
from dage_nb.flow.experiments import Choice, choices
from dage_nb.flow.json_answers import LIST_KEYS, find_json
from dage_nb.flow.phrases import one_line
from dage_nb.flow.problems import did_you_mean
from dage_nb.flow.references import Template
from dage_nb.runtime.cases import Case
from dage_nb.runtime.job import Job
from dage_nb.runtime.references import Resolver
from dage_nb.runtime.result import NodeFailure


class Expansion(NamedTuple):
    source: Any  # a copy of the table, series or array that the items come from, if any
    items: list[Any]  # empty without `over`
    cases: list[Case]
    left_out: int  # the children that --limit spared


def expand(job: Job) -> Expansion:
    """Raises NodeFailure."""
    node, limit = job.node, job.run.options.limit
    most = limits.GENERATED_MAP_ITEMS if job.scope.generated_levels else limits.MAP_ITEMS
    axes, samples = dict(_axes(job)), node.samples or 1
    for_each = samples * math.prod(map(len, axes.values()))
    source, items, total = (None, [], 1) if node.over is None else _items(job, most, limit)
    if node.over is None:
        count = min(for_each, limit or for_each)
    else:
        count = for_each * len(items)
    if count > most:
        message = f"with its grid and samples it has {count:,} items, and the limit is {most:,}"
        raise NodeFailure(message)
    combinations = (dict(zip(axes, one, strict=True)) for one in itertools.product(*axes.values()))
    variants = ((one, sample) for one in combinations for sample in range(samples))
    each = list(itertools.islice(variants, count))
    positions = range(1 if node.over is None else len(items))
    cases = [
        Case(position, *variant, source is not None) for position in positions for variant in each
    ]
    return Expansion(source, items, cases, total * for_each - count)


def _axes(job: Job) -> Iterator[tuple[str, list[Choice]]]:
    for name, axis in job.node.grid.axes.items() if job.node.grid else ():
        try:
            if isinstance(axis, Template):
                axis = choices(_listed(job, axis, f"grid: {name}"))
        except ValueError as error:
            raise NodeFailure(f"grid: {name}: {error}".rstrip(".")) from None
        yield name, axis


def _listed(job: Job, written: object, key: str) -> Any:
    value = Resolver(job).live(written)
    try:
        return find_json(value) if isinstance(value, str) else value
    except ValueError:
        raise NodeFailure(
            f'`{key}` needs a list, and got the text "{one_line(str(value), 60)}". Give it a '
            "JSON list, or split the text in a Python node"
        ) from None


def _items(job: Job, most: int, limit: int | None) -> tuple[Any, list[Any], int]:
    """The data that they come from, the items to run, and how many there are in all."""
    value = _listed(job, job.node.over, "over")
    if job.node.unwrap and isinstance(value, Mapping):
        value = next((value[key] for key in LIST_KEYS if isinstance(value.get(key), list)), value)
    _refuse_unordered(value)
    shape = shape_of(value)
    if not shape and not isinstance(value, list | tuple):
        value = list(itertools.islice(value, most + 1))
    if min(len(value), limit or len(value)) > most:
        raise NodeFailure(f"`over` has more than {most:,} items, which is the limit. Batch them")
    if not shape:
        return None, list(value[:limit]), len(value)
    source = first_rows(value, limit)
    if shape.form == "array" and source.ndim == 1 and not source.dtype.names:
        # Code that was written for a plain iteration expects NumPy's own scalars.
        return source, [None if is_missing(one) else one for one in source], len(value)
    if shape.form != "table":
        return source, values_of(source), len(value)
    rows = rows_of(source)
    _check_columns(job, rows[0] if rows else None)
    return source, rows, len(value)


def _refuse_unordered(value: Any) -> None:
    # A set has no order to report in, and another library's table would give its column names.
    unordered = isinstance(value, Mapping | bytes | set | frozenset)
    is_foreign = not shape_of(value) and hasattr(type(value), "columns")
    if unordered or is_foreign or (not isinstance(value, Iterable) and not shape_of(value)):
        kind = "nothing" if value is None else f"a value of type {type(value).__name__}"
        if isinstance(value, Mapping):
            kind += f" with the keys {', '.join(map(str, itertools.islice(value, 5)))}"
        elif is_foreign:
            kind += ". Collect it into a pandas, Polars or Arrow table first"
        raise NodeFailure(f"`over` needs a list, and got {kind}")
    if getattr(value, "ndim", 1) == 0:
        raise NodeFailure("`over` needs a list, and got an array that holds one bare value")


def _check_columns(job: Job, row: Mapping[Any, Any] | None) -> None:
    """Finds a misspelt column once, before any row is paid for."""
    names = list(map(column_text, row or ()))
    for _, reference in job.node.references if row is not None else ():
        path = reference.path if reference.root == "item" else ()
        if path and not any(".".join(path[: n + 1]) in names for n in range(len(path))):
            hint = did_you_mean(".".join(path), names) or f" It has: {', '.join(names[:20])}"
            raise NodeFailure(f"{reference.text}: the table has no such column.{hint}")
