"""Fills in the keys that hold a plain value, such as `model`, where that is a reference."""

from typing import Any

from msgspec import structs

from dage_nb.flow.keys import NODE_KEYS, field_of
from dage_nb.flow.python_types import adapter_of, is_python_type
from dage_nb.flow.references import Reference, Template
from dage_nb.runtime.job import Job
from dage_nb.runtime.references import Resolver
from dage_nb.runtime.result import NodeFailure

_RUN_A_COMMAND = ("command", "acp", "scripted")
_OF_AN_ITEM = ("item", "grid")


def fill_late_keys(job: Job) -> None:
    """Gives the job a node with those values. A map leaves to its items what differs among them.

    Raises NodeFailure.
    """
    node, resolver = job.node, Resolver(job)
    fields: dict[str, Any] = {}
    left = {}
    for key, template in node.late.items():
        if node.expands == "map" and any(ref.root in _OF_AN_ITEM for ref in template.references):
            left[key] = template
            continue
        value = resolver.live(template)
        try:
            if value is None or value == "":
                raise ValueError("it has no value.")
            fields[field_of(key)] = NODE_KEYS[key].parse(value, ())
        except ValueError as error:
            raise NodeFailure(f"{key}: {template.source}: {error}".rstrip(".")) from None
        if key == "expect" and is_python_type(value):
            fields["expect_adapter"] = adapter_of(value)
        if key == "agent":
            _refuse_outside_command(job, template, fields["agent"])
    job.node = structs.replace(node, late=left, **fields)


def _refuse_outside_command(job: Job, template: Template, spec: str) -> None:
    """A node's output must stay text, so it has no say in an agent's command line."""
    if spec.partition(":")[0].strip().lower() in _RUN_A_COMMAND:
        for reference in template.references:
            if _comes_from_a_node(job, reference):
                raise NodeFailure(
                    f"agent: {reference.text} comes from a node's output, which may not go into "
                    "an agent's command line. Pass it in the prompt, or in `env`"
                )


def _comes_from_a_node(job: Job, reference: Reference) -> bool:
    if reference.root in _OF_AN_ITEM:
        holders, keys = list(job.lineage()), ("over", "grid")
    elif reference.root == "vars" and job.scope.owner:
        holders, keys = [job.scope.owner], ("with", "with")
    else:
        return reference.root in ("nodes", "run")
    return any(
        key in keys and (inner.root == "nodes" or _is_passed_on(holder, key, inner))
        for holder in holders
        for key, inner in holder.node.references
    )


def _is_passed_on(holder: Job, key: str, inner: Reference) -> bool:
    is_circular = key != "with" and inner.root in _OF_AN_ITEM
    return not is_circular and _comes_from_a_node(holder, inner)
