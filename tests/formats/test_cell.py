"""Cells as people type them, and notebooks as flows."""

import nbformat
import pytest

from dage_nb.flow.problems import FlowError
from dage_nb.formats.cell import read_cell, split_cell
from dage_nb.formats.reading import read_file


def keys(source):
    (written,) = read_cell(split_cell(source), "cell 1").nodes.values()
    return dict(written)


def notebook(path, *sources):
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), path)
    return path


@pytest.mark.parametrize(
    "source",
    [
        "%%dage x --shell --deps a b\ntrue",
        "%%dage x --deps a,b --shell\ntrue",
        "%%dage x --shell --deps a, b\ntrue",
        "%%dage x --shell --deps a , b,\ntrue",
        '%%dage x --shell --deps "a", "b"\ntrue',
        "%%dage x --shell --deps=a,b\ntrue",
        "%%dage x --shell --deps a --deps b\ntrue",
        "%%dage x --shell --deps a b  # it's “done” — really\ntrue",
        "%%dage\tx\u00a0--shell --deps a b \n\ntrue\n\n",
        "\ufeff%%dage x --shell --deps a b\r\ntrue\r\n",
        "\n# why\n  \n%%dage x --type shell --deps a b\ntrue",
    ],
)
def test_these_say_the_same(source):
    assert keys(source) == {"type": "shell", "deps": ["a", "b"], "cmd": "true"}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", {"type": "agent", "prompt": "body"}),
        ("--gate", {"type": "shell", "role": "gate", "cmd": "body"}),
        ("--gate --agent", {"type": "agent", "role": "gate"}),
        ("--gate --agent codex", {"type": "agent", "agent": "codex"}),
        ("--context", {"role": "context"}),
        ("--context a.md b.md", {"context": ["a.md", "b.md"]}),
        ('--agent "command:cat -n"', {"agent": "command:cat -n"}),
        ("--model 3.10", {"model": "3.10"}),
        ("--optional --cache false", {"optional": True, "cache": False}),
        ("--max-iterations 3", {"max_iterations": 3}),
        ("--protect src/{a,b}.py,tests/**", {"protect": ["src/{a,b}.py", "tests/**"]}),
        ("--env A=1 B='x y' --env C=#", {"env": {"A": 1, "B": "x y", "C": "#"}}),
        ("--retry {max: 2, backoff: 1s}", {"retry": {"max": 2, "backoff": "1s"}}),
        ('--over ["a b", c]', {"over": ["a b", "c"]}),
        ('--when ${vars.x} == "a b"', {"when": '${vars.x} == "a b"'}),
    ],
)
def test_flags_become_keys(flags, expected):
    assert keys(f"%%dage x {flags}\nbody").items() >= expected.items()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--shell", "has no name"),
        ("", "has no name"),
        ("x —shell", "long dash. Type two hyphens: --shell"),
        ("x –-shell", "long dash. Type two hyphens: --shell"),
        ("x -shell", "two hyphens: --shell"),
        ("x --protect “tests/**”", "curly quotes"),
        ('x --protect "tests', "never closed"),
        ("x --dependencies a", "no flag of a node"),
        ("x --timeuot 3", 'Did you mean "--timeout"'),
        ("x --timeout", "needs a value"),
        ("x --timeout 1 2", "one value"),
        ("x --shell --python", "contradicts"),
        ("x --shell ls", "takes no value"),
        ("x Write a poem", "next line"),
        ("x --env A", "NAME=value"),
        ("x --cmd ls", "Keep one"),
        ("x --type shel", "shell"),
    ],
)
def test_a_mistake_names_its_cell_and_cause(line, cause):
    with pytest.raises(FlowError, match=r"^cell 1: ") as raised:
        keys(f"%%dage {line}\nWrite a poem.")
    assert cause in str(raised.value)


@pytest.mark.parametrize("source", ["%%dagex a", "%%dage?", "x = 1\n%%dage a", "# %%dage a"])
def test_other_cells_are_not_ours(source):
    assert split_cell(source) is None


def test_a_notebook_gives_what_run_all_would_define(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/f.yaml").write_text("nodes: {kept: {use: g.yaml}, gone: {cmd: x}}")
    path = notebook(
        tmp_path / "n.ipynb",
        "%%dage forgotten --shell\nx",
        "%dage reset\n%dage load sub/f.yaml  # it's ours\n%dage rm gone",
        "%%dage a --shell\nold",
        "%%writefile notes.txt\n%dage reset",
        "%%dage a --shell\nnew",
    )
    assert read_file(path).nodes == {
        "kept": {"use": "sub/g.yaml"},
        "a": {"type": "shell", "cmd": "new"},
    }


def test_a_notebook_reports_each_bad_cell(tmp_path):
    path = notebook(tmp_path / "n.ipynb", "%%dage a --x\n.", "%%dage b\n.", "%dage rm c")
    places = [str(problem.place) for problem in read_file(path).errors]
    assert places == [f"{path}, cell 1", f"{path}, cell 3"]
