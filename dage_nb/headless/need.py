"""Tells whether a notebook's flow can run without its other cells."""

import builtins
from collections.abc import Collection
from typing import Any

from dage_nb.flow.notebook_names import notebook_names
from dage_nb.flow.validate import validate
from dage_nb.formats import plain_cells
from dage_nb.formats.added_cells import code_sources
from dage_nb.formats.reading import read_file, read_used
from dage_nb.sharing.verdict import is_ours


def needs_kernel(file: str, notebook: Any, given: Collection[str]) -> bool:
    """`given` are the names of `--var`. Raises FlowError for a flow that is invalid."""
    sources = code_sources(notebook)
    if any(map(is_ours, sources)):  # a shared notebook, whose first cell makes its workspace
        return True
    if not any(map(plain_cells.defines_nodes, sources)):
        return any(plain_cells.uses_api(one) or plain_cells.run_lines(one) for one in sources)
    read = notebook_names(validate(read_file(file), read_used, given))
    if read & plain_cells.names_defined(sources):
        return True
    is_lacking = bool(read - vars(builtins).keys())
    return is_lacking and any(map(plain_cells.may_define_any_name, sources))
