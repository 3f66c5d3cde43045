"""Picks the reader for a file, or for a flow that was made at run time."""

import os
from pathlib import Path

from dage_nb.flow import limits
from dage_nb.flow.document import Document
from dage_nb.flow.problems import FlowError, Place, did_you_mean
from dage_nb.flow.values import fenced
from dage_nb.formats.yaml_reader import read_yaml, read_yaml_value


def read_file(path: str | os.PathLike[str], *, loading: tuple[str, ...] = ()) -> Document:
    """`loading` are the notebooks whose `%dage load` led here."""
    file, source = Path(os.path.expanduser(path)), os.fspath(path)
    data, real = _read_bytes(file, source), os.path.realpath(file)
    if real in loading:
        raise FlowError("it loads itself. Remove that `%dage load`.", Place(source))
    if file.suffix.lower() == ".ipynb":
        from dage_nb.formats.notebook import read_notebook

        def load(name: str) -> Document:
            return read_file(file.parent / os.path.expanduser(name), loading=(*loading, real))

        document = read_notebook(data, source, load)
    else:
        document = read_yaml(data, source)
    document.path = real
    return document


def read_used(name: str, user: Document) -> Document:
    """The sub-flow that `use` names, found beside the flow that names it."""
    path = Path(user.path or "").parent / os.path.expanduser(name)
    try:
        return read_file(os.path.relpath(path))
    except FlowError as error:
        if path.is_file():
            raise
        raise FlowError(f"use: {error}") from None  # so that it is placed at the `use`


def read_generated(value: object, source: str) -> Document:
    """A flow as an agent or a program gives it: a mapping, or text with perhaps a fence."""
    if isinstance(value, str):
        value = read_yaml_value((fenced(value) or [value])[-1], source)
    return Document.from_mapping(value, source)


def _read_bytes(file: Path, source: str) -> bytes:
    try:
        with file.open("rb") as stream:
            data = stream.read(limits.FILE_BYTES + 1)
    except FileNotFoundError:
        siblings = os.listdir(file.parent) if file.parent.is_dir() else []
        message = f"there is no such file.{did_you_mean(file.name, siblings)}"
        raise FlowError(message, Place(source)) from None
    except OSError as error:
        raise FlowError(f"it can't be read: {error.strerror}.", Place(source)) from None
    if len(data) > limits.FILE_BYTES:
        message = f"it is larger than {limits.FILE_BYTES >> 20} MB, the limit for a flow file."
        raise FlowError(f"{message} Move data into files of its own.", Place(source))
    return data
