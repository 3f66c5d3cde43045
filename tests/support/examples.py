"""The example notebooks, as `dage demo` hands them out."""

import subprocess
import sys
from pathlib import Path

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
PATH_WITHOUT_AGENTS = f"{Path(sys.executable).parent}:/usr/bin:/bin"


def copy_examples(folder):
    command = [sys.executable, "-m", "dage_nb", "demo", str(folder), "--no-launch"]
    subprocess.run(command, check=True, capture_output=True)


def without_agents(env):
    """The quickstart then falls back on its stand-in."""
    return {name: value for name, value in env.items() if name != "DAGE_AGENT"}


def execute(path, env, *more_cells, times=1):
    """Run All in a new kernel, then `more_cells`. Returns the cells, with their outputs."""
    import nbclient
    import nbformat

    cells = [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    sources = [*cells * times, *more_cells]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    client = nbclient.NotebookClient(notebook, resources={"metadata": {"path": path.parent}})
    return client.execute(env=env).cells


def text_of(cell):
    return "".join(out.get("text") or out.data["text/plain"] for out in cell.outputs).strip()
