"""The shared folder's notebook and README."""

from collections.abc import Callable
from typing import Any

from nbformat import v4

from dage_nb.flow.document import Document
from dage_nb.formats.writing import as_cells
from dage_nb.store.recording import FILES, NOTEBOOK, RECORDING, Recording

_WHAT_HAPPENS = (
    "The agents' answers and patches come from a recording, so no key is needed. "
    "**Shell, Python and gates really run**, in a scratch copy of the starting files, with your "
    "rights: read them first. The replay names each node that ends otherwise than it did."
)
_BINDER = f"https://mybinder.org/v2/gh/OWNER/REPOSITORY/HEAD?labpath={NOTEBOOK}"


def notebook(flow: Document, recording: Recording) -> str:
    code: Callable[..., Any] = v4.new_code_cell
    markdown: Callable[..., Any] = v4.new_markdown_cell
    new_notebook: Callable[..., Any] = v4.new_notebook
    writes: Callable[..., str] = v4.writes
    opening = (
        f"# Replay of run {recording.run}\n\nChoose **Run > Run All Cells**. {_WHAT_HAPPENS}\n\n"
        "Edit a gate and run again to hold the same work to another test. An edited prompt gets "
        "no answer from the recording."
    )
    cells = [markdown(opening + _notes(recording)), code("%load_ext dage_nb")]
    if missing := recording.missing:
        lines = [f"# {name} = ...  # {why}" for name, why in missing.items()]
        cells.append(code("\n".join(["# The flow reads these. Define them here.", *lines])))
    cells += [*map(code, as_cells(flow)), code("run = %dage replay .")]
    for number, cell in enumerate(cells, 1):
        cell["id"] = f"cell-{number}"
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return writes(new_notebook(cells=cells, metadata={"kernelspec": kernel})) + "\n"


def readme(recording: Recording) -> str:
    return f"""\
# Replay of run {recording.run}

[![Binder](https://mybinder.org/badge_logo.svg)]({_BINDER})

A run of dage-nb that anyone can check. {_WHAT_HAPPENS}

## On Binder

Push this folder as a public GitHub repository, with `git add --force .` so that no file is left
behind, and put its name for `OWNER/REPOSITORY` in the badge's link. Then open the badge, and run
all cells of `{NOTEBOOK}`.

## On your own machine

With Python 3.11 and git 2.38 or later, in a virtual environment:

```sh
bash binder/postBuild
dage replay .
```

| Path | Holds |
|---|---|
| `{NOTEBOOK}` | The flow, as cells that you can edit |
| `{FILES}/` | The starting files |
| `{RECORDING}/` | Each agent's answer and patch, people's answers, and each node's status |
| `binder/` | The environment, with the version of dage-nb that made the recording |\
{_notes(recording)}
"""


def _notes(recording: Recording) -> str:
    lines = [f"- {_as_text(note)}" for note in recording.notes]
    return "\n\n## About this recording\n\n" + "\n".join(lines) if lines else ""


def _as_text(note: str) -> str:
    """A file's name must not turn into Markdown or HTML."""
    return "".join(f"\\{c}" if c in "\\`*_[]<>&$" else c for c in " ".join(note.split()))
