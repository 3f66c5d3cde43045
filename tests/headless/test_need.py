import sys

import jupytext
import nbformat
import pytest
from support.notebooks import save_notebook

from dage_nb.flow.problems import FlowError
from dage_nb.formats.reading import read_file, read_whole_notebook
from dage_nb.headless.need import needs_kernel


@pytest.mark.parametrize(
    ("plain", "node", "needed"),
    [
        ("import math", "--python\nmath.pi", True),
        ("import math", "--python\nimport math\nmath.pi", False),
        ("%load_ext dage_nb\nprint(1)", "--python\nlen('a')", False),
        ("%dage run\n%dage run", "--python\n1", True),
        ("for _ in 'ab':\n    %dage run", "--python\n1", True),
        ("%dage run other.yaml", "--python\n1", True),
        ("import dage_nb\ndage_nb.Flow().run()", "--python\n1", True),
        ("files = !ls\n%time x = 1", "--shell\necho ${py.files}", True),
        ("%%time\nfor row in range(3):\n    !echo hi", "\nAbout ${py.row}", True),
        ("def load():\n    global df\n    df = 1", "--python\ndf", True),
        ("def load():\n    df = 1", "--python\ndf", False),
        ("df = await fetch()", "--python\ndf", True),
        ("from math import *", "--python\npi", True),
        ("from math import *", "--python\nlen('a')", False),
        ("%%capture said\nprint(1)", "--python\nsaid", True),
        ("item = 1", '--python --over ["a"]\nitem', False),
    ],
)
def test_a_kernel_is_needed_when_the_flow_reads_what_a_plain_cell_defines(
    tmp_path, plain, node, needed
):
    path = save_notebook(tmp_path / "a.ipynb", plain, f"%%dage a {node}".replace('["a"]', "'[1]'"))
    assert needs_kernel(str(path), read_whole_notebook(path), ()) == needed


@pytest.mark.parametrize(
    ("name", "form"), [("a.py", "py:percent"), ("a.md", "md"), ("a.md", "myst")]
)
def test_jupytexts_formats_give_the_same_flow(tmp_path, monkeypatch, name, form):
    cells = (
        "%load_ext dage_nb",
        "md:# Title",
        "%%dage a\nIt's prose.",
        "%%dage b --shell --deps a\nls",
    )
    original = save_notebook(tmp_path / "a.ipynb", *cells)
    notebook = nbformat.read(original, 4)
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "P", "language": "python"}
    jupytext.write(notebook, tmp_path / name, fmt=form)
    assert read_file(tmp_path / name).nodes == read_file(original).nodes
    monkeypatch.setitem(sys.modules, "jupytext", None)
    with pytest.raises(FlowError, match="pip install jupytext"):
        read_file(tmp_path / name)
