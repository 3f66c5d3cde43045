"""Tells whether a notebook's flow can run without its other cells."""

import builtins
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from dage_nb.flow.document import Document
from dage_nb.flow.notebook_names import notebook_names
from dage_nb.flow.problems import FlowError, Place, Problem
from dage_nb.flow.validate import validate
from dage_nb.formats import plain_cells
from dage_nb.formats.added_cells import code_sources
from dage_nb.formats.cell_edits import NamedFlows, PlannedRun
from dage_nb.formats.notebook import read_flows
from dage_nb.formats.reading import read_file, read_used
from dage_nb.formats.run_lines import run_lines
from dage_nb.sharing.verdict import is_ours

_VARIABLE = re.compile(r"""--var[ =]+["']?([^\s="']+)""")


def read_notebook_flows(file: str) -> tuple[NamedFlows, list[Problem]]:
    """All flows and runs of a notebook that can be read, and its cells' errors."""
    path = Path(file).expanduser()

    def load(name: str) -> Document:
        return read_file(path.parent / os.path.expanduser(name), loading=(os.path.realpath(path),))

    return read_flows(path.read_bytes(), file, load)


def flow_to_run(file: str) -> tuple[Document, PlannedRun | None]:
    """The flow as it stands at the notebook's first `%dage run`, or else at its end."""
    flows, errors = read_notebook_flows(file)
    if not flows.runs:
        return read_file(file), None
    document = flows.runs[0].cells.document()
    document.path = os.path.realpath(os.path.expanduser(file))
    document.errors += errors
    if not document.nodes:
        message = "no %%dage cell above this run defines a node."
        raise FlowError(errors or message, Place(flows.runs[0].cell))
    return document, flows.runs[0]


def needs_kernel(file: str, notebook: Any, given: Collection[str]) -> bool:
    """`given` are the names of `--var`. Raises FlowError for a flow that is invalid."""
    sources = code_sources(notebook)
    if any(map(is_ours, sources)):  # a shared notebook, whose first cell makes its workspace
        return True
    if not any(map(plain_cells.defines_nodes, sources)):
        return any(plain_cells.uses_api(one) or run_lines(one) for one in sources)
    lines = [line for source in sources for line in run_lines(source)]
    if len(lines) > 1 or any(line.is_nested or line.names_a_file for line in lines):
        return True
    if any(map(plain_cells.runs_flow_from_python, sources)):
        return True
    on_line = [name for line in lines for name in _VARIABLE.findall(line.rest)]
    read = notebook_names(validate(flow_to_run(file)[0], read_used, [*given, *on_line]))
    if read & plain_cells.names_defined(sources):
        return True
    is_lacking = bool(read - vars(builtins).keys())
    return is_lacking and any(map(plain_cells.may_define_any_name, sources))
