"""A saved notebook as a flow: what its cells would define under Run All. No kernel starts."""

import json
import os
import re
import warnings
from collections.abc import Callable
from typing import Any

from dage_nb.flow.document import Document
from dage_nb.flow.problems import FlowError, Place, Problem
from dage_nb.formats.cell import read_cell, split_cell, split_line
from dage_nb.formats.cell_flow import DEFAULT_NAME, CellFlow

_EDIT = re.compile(r"^%dage +(use|load|rm|reset)\b(.*)", re.MULTILINE)


def read_notebook(data: bytes, source: str, load: Callable[[str], Document]) -> Document:
    """Gives the flow that is in use at the notebook's end. `load` serves `%dage load`."""
    flows = {DEFAULT_NAME: CellFlow(source, os.path.expanduser(source))}
    current = DEFAULT_NAME
    errors: list[Problem] = []
    for number, text in _code_cells(data, source):
        where = f"{source}, cell {number}"
        try:
            if cell := split_cell(text):
                flows[current].define(where, read_cell(cell, where))
                continue
            for verb, rest in [] if text.lstrip().startswith("%%") else _EDIT.findall(text):
                arguments = split_line(rest)
                if verb == "use" and arguments:
                    current = arguments[0]
                if verb == "reset" or current not in flows:
                    flows[current] = CellFlow(source, os.path.expanduser(source))
                for argument in arguments:
                    if verb == "load":
                        loaded = load(argument)
                        flows[current].define(f"file {loaded.path}", flows[current].adopt(loaded))
                    elif verb == "rm":
                        flows[current].remove(argument)
        except FlowError as error:
            errors += [
                Problem(p.place if p.place.source else Place(where), p.message)
                for p in error.problems
            ]
    document = flows[current].document()
    document.errors += errors
    if not document.nodes:
        raise FlowError(errors or "no %%dage cell of it defines a node.", Place(source))
    if len(flows) > 1:
        message = f'it has several flows; this is "{current}", the one in use at its end.'
        document.warnings.append(Problem(Place(source), message))
    return document


def _code_cells(data: bytes, source: str) -> list[tuple[int, str]]:
    import nbformat

    if not data.strip():
        raise FlowError("it is empty. Save the notebook from Jupyter first.", Place(source))
    reads: Callable[..., Any] = nbformat.reads
    try:
        with warnings.catch_warnings(action="ignore"):  # such as for cells that lack an id
            cells = reads(json.dumps(json.loads(data)), as_version=4).cells
        return [
            (i, cell.source + "") for i, cell in enumerate(cells, 1) if cell.cell_type == "code"
        ]
    except (
        ValueError,
        RecursionError,
        AttributeError,
        TypeError,
        nbformat.ValidationError,
    ) as error:
        cause = str(error).partition("\n")[0]
        message = f"this is no notebook that can be read ({cause}). Save it again from Jupyter."
        raise FlowError(message, Place(source, getattr(error, "lineno", None))) from None
