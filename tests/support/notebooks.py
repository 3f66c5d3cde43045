"""Writes notebooks for tests."""

from textwrap import dedent

import nbformat
from nbformat import v4


def save_notebook(path, *cells):
    """A cell that starts with "md:" is Markdown, and one that starts with "tag:NAME " is tagged."""
    made = []
    for number, source in enumerate((dedent(cell).strip() for cell in cells), 1):
        if source.startswith("md:"):
            made.append(v4.new_markdown_cell(source[3:], id=f"c{number}"))
        elif source.startswith("tag:"):
            tag, _, source = source[4:].partition(" ")
            made.append(v4.new_code_cell(source, id=f"c{number}", metadata={"tags": [tag]}))
        else:
            made.append(v4.new_code_cell(source, id=f"c{number}"))
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(v4.new_notebook(cells=made), path)
    return path
