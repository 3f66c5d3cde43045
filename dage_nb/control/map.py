"""Runs a node once for each item of a list."""

from collections.abc import Iterable, Mapping
from itertools import islice

from dage_nb.control.children import gathered
from dage_nb.flow import limits
from dage_nb.flow.json_answers import LIST_KEYS
from dage_nb.flow.phrases import one_line
from dage_nb.runtime.job import Job, detached
from dage_nb.runtime.references import Resolver, json_in
from dage_nb.runtime.result import NodeFailure, Result


async def run_map(job: Job) -> Result:
    job.begin_attempt()
    children = item_jobs(job)
    if not children and job.node.role == "gate":
        job.run.warn(f'the gate "{job.name}" has no items, so it checked nothing.', job.name)
    await job.run_children(children, job.node.concurrency)
    return gathered(job, children, "items")


def item_jobs(job: Job) -> list[Job]:
    node = job.node
    each = detached(node, over=None, concurrency=None)
    children = []
    for index, item in enumerate(_items(job)):
        children.append(child := job.child(f"{job.name}[{index}]", each))
        child.item, child.item_name = item, node.item_name
    return children


def _items(job: Job) -> list[object]:
    value = Resolver(job).live(job.node.over)
    if isinstance(value, str):
        try:
            value = json_in(job, value, f'the `over` of "{job.name}"')
        except ValueError:
            raise NodeFailure(
                f'`over` needs a list, and got the text "{one_line(str(value), 60)}". Give it a '
                "JSON list, or split the text in a Python node"
            ) from None
    if job.node.unwrap and isinstance(value, Mapping):
        value = next((value[key] for key in LIST_KEYS if isinstance(value.get(key), list)), value)
    # A set has no order to report in, and a table would give its column names.
    unordered = isinstance(value, Mapping | bytes | set | frozenset) or hasattr(value, "columns")
    if unordered or not isinstance(value, Iterable):
        keys = (
            f" with the keys {', '.join(map(str, islice(value, 5)))}"
            if isinstance(value, Mapping)
            else ""
        )
        kind = "nothing" if value is None else f"a value of type {type(value).__name__}"
        raise NodeFailure(f"`over` needs a list, and got {kind}{keys}")
    most = limits.GENERATED_MAP_ITEMS if job.scope.generated_levels else limits.MAP_ITEMS
    items = list(islice(value, most + 1))
    if len(items) > most:
        raise NodeFailure(f"`over` has more than {most:,} items, which is the limit. Batch them")
    return items
