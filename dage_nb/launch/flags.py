"""Applies the command's flags to each run that a notebook starts."""

from collections.abc import Collection, Mapping
from typing import Any

from msgspec import structs

from dage_nb.flow.child_names import declared_name
from dage_nb.flow.document import Document
from dage_nb.runtime.options import Options

_NAMING_NODES = ("only", "from_nodes", "approve", "reject")


def flags_of(options: Options) -> dict[str, Any]:
    """The fields that were set."""
    defaults = structs.asdict(Options())
    return {
        name: value for name, value in structs.asdict(options).items() if value != defaults[name]
    }


def named_nodes(flags: Mapping[str, Any]) -> list[str]:
    return [declared_name(name) for flag in _NAMING_NODES for name in flags.get(flag, ())]


def with_flags(
    options: Options,
    flags: Mapping[str, Any],
    document: Document | None,
    parameters: Collection[str],
) -> Options:
    """The flags win over the cell's own. One that names a node counts where the flow has it.

    With no `document`, the notebook has only this run, and every flag is meant for it.
    """
    given = dict(flags)
    for flag in given.keys() & _NAMING_NODES:
        own = [
            name for name in given[flag] if not document or declared_name(name) in document.nodes
        ]
        earlier = getattr(options, flag)
        given[flag] = (*own,) if own and flag == "only" else (*earlier, *own)
    if given.get("vars") and not document:
        given["vars"] = options.vars | given["vars"]
    elif given.get("vars") and document:
        written = str(document.to_mapping())
        declared = document.settings.get("vars") or ()
        given["vars"] = options.vars | {
            name: value
            for name, value in given["vars"].items()
            if name not in parameters or name in declared or f"vars.{name}" in written
        }
    return structs.replace(options, **given)
