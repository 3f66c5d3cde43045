"""What a notebook's code cells do to its flows, read from their text alone."""

import re
from typing import NamedTuple

from dage_nb.flow.document import Document
from dage_nb.flow.problems import FlowError, Place, Problem
from dage_nb.formats.cell import read_cell, split_cell, split_line
from dage_nb.formats.cell_flow import DEFAULT_NAME, CellFlow

_EDIT_LINE = re.compile(r"^%dage[ \t]+(use|load|rm|reset)\b(.*)", re.MULTILINE)
_LONG_STRING = re.compile(r"""^%.*|#.*|("{3}|'{3})(?s:.*?)\1""", re.MULTILINE)


class Edit(NamedTuple):
    """One change to a notebook's flows."""

    verb: str  # "define" for a %%dage cell; else use, load, rm or reset
    words: tuple[str, ...] = ()  # those after the verb
    defined: Document | None = None  # by the cell, or by the file once that has been read
    key: str = ""  # a later definition with the same key replaces this one


class NamedFlows:
    """A notebook's flows, as its edits leave them."""

    def __init__(self, source: str, path: str) -> None:
        self._source, self._path = source, path
        self.name = DEFAULT_NAME  # of the one in use
        self.flows = {DEFAULT_NAME: CellFlow(source, path)}

    @property
    def current(self) -> CellFlow:
        return self.flows[self.name]

    def apply(self, edit: Edit) -> None:
        """Raises FlowError. A `load` must have its document."""
        if edit.verb == "use":
            self.name = edit.words[0]
        if edit.verb == "reset" or self.name not in self.flows:
            self.flows[self.name] = CellFlow(self._source, self._path)
        if edit.verb == "rm":
            for name in dict.fromkeys(edit.words):
                self.current.remove(name)
        if edit.defined:
            self.current.define(edit.key, edit.defined)


def read_edits(source: str, label: str, key: str) -> list[Edit]:
    """`label` names the cell in messages, and `key` tells it from others. Raises FlowError."""
    if cell := split_cell(source):
        return [Edit("define", (), read_cell(cell, label), key)]
    if source.lstrip().startswith("%%"):
        return []
    edits = []
    for verb, rest in _EDIT_LINE.findall(without_long_strings(source)):
        words = tuple(split_line(rest))
        if {"-h", "--help"} & set(words):
            continue
        if verb == "load":
            edits += [Edit(verb, (file,)) for file in words]
        elif words or verb == "reset":
            edits.append(Edit(verb, words))
    return edits


def with_file(load: Edit, loaded: Document, flow: CellFlow) -> Edit:
    """A `load`, complete with what its file holds."""
    return load._replace(defined=flow.adopt(loaded), key=f"file {loaded.path}")


def without_long_strings(source: str) -> str:
    """A line that looks like a magic is only text inside triple quotes."""
    return _LONG_STRING.sub(lambda match: '""' if match[1] else match[0], source)


def placed_at(label: str, error: FlowError) -> list[Problem]:
    """The error's problems. Those that name no place are put at this cell."""
    return [p if p.place.source else Problem(Place(label), p.message) for p in error.problems]
