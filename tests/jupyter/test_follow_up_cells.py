"""`%%dage NAME --follow-up`, in a real kernel with and without the extension."""

import os

import nbformat
import pytest
import yaml
from nbformat.v4 import new_code_cell, new_notebook
from support.page import Page

BUILD = "%%dage build --agent command:cat\nDraft."


def follow_up(message):
    return f"%%dage build --follow-up\n{message}"


def turns(kernel, run):
    """The follow-ups in the flow, as `run` exports it with the line that it is given."""
    file = kernel.project.root / "exported.yaml"
    file.unlink(missing_ok=True)
    run(f"%dage export -o {file.name}")
    return yaml.safe_load(file.read_text())["nodes"]["build"].get("follow_ups", [])


def test_with_the_extension_they_follow_the_cells_as_they_stand(kernel):
    page = Page(kernel, build=BUILD, a=follow_up("A."), b=follow_up("B."), go="%dage validate")

    def export(line):
        page.cells["export"] = line
        page.run("export")

    page.run()
    assert page.run("b").text == 'Follow-up 2 to "build".\n'
    page.insert(1, "c", follow_up("C."))
    assert "notebook. Added: a follow-up to build.\n" in page.run("go").text
    page.order("build", "b", "c", "a", "go")
    assert turns(kernel, export) == ["B.", "C.", "A."]
    del page.cells["c"]
    assert "Dropped: a follow-up to build." in page.run("go").text
    assert turns(kernel, export) == ["B.", "A."]
    page.order("build", "b", "go", "a")
    page.run("a")
    page.cells["early"] = "%dage run"
    page.order("build", "b", "early", "go", "a")
    assert "In no run of this notebook: a follow-up to build." in page.run("go").text
    del page.cells["build"]
    assert 'a follow-up to "build", which doesn\'t exist' in page.attempt("go").error


def test_a_follow_up_runs_its_node_and_has_its_mark(kernel):
    page = Page(kernel, build=BUILD, a=follow_up("Shorter."))
    assert page.up_to("a").text.startswith("%dage run build\n")
    assert "Shorter." in kernel.run("%dage logs build").text
    assert page.marks(lambda marks: marks["a"].get("ended"))["a"]["status"] == "success"
    page.cells["a"] = follow_up("Longer.")
    assert page.marks(lambda marks: "stale" in marks["a"])["a"]["stale"] == "its message changed"


def test_without_the_extension_an_edited_one_keeps_its_place_and_a_deleted_one_goes(kernel):
    for id, source in {"build": BUILD, "a": follow_up("A."), "b": follow_up("B.")}.items():
        kernel.run(source, id=id)
    assert kernel.run(follow_up("A!"), id="a").text == 'Follow-up 1 to "build".\n'
    kernel.run(BUILD + " Again.", id="build")
    assert turns(kernel, kernel.run) == ["A!", "B."]
    said = kernel.run("%dage validate", id="go", deleted=["a"]).text
    assert "Dropped with a deleted cell: a follow-up to build." in said
    assert turns(kernel, kernel.run) == ["B."]
    kernel.run("%dage rm build", id="rm")
    kernel.run(BUILD, id="build")
    assert turns(kernel, kernel.run) == []


def test_without_the_extension_the_saved_notebook_gives_their_order(kernel):
    cells = {"build": BUILD, "inserted": follow_up("A."), "b": follow_up("B.")}
    for id in ("build", "b", "inserted"):
        kernel.run(cells[id], id=id)
    path = kernel.project.root / "flow.ipynb"
    nbformat.write(new_notebook(cells=[new_code_cell(s, id=id) for id, s in cells.items()]), path)
    assert turns(kernel, kernel.run) == ["A.", "B."]
    kernel.run("%dage reset", id="reset")
    os.utime(path, (0, 0))  # older than the kernel, in which Run All may have seen unsaved moves
    for id in ("build", "b", "inserted"):
        kernel.run(cells[id], id=id)
    assert turns(kernel, kernel.run) == ["B.", "A."]


@pytest.mark.parametrize(
    ("options", "messages", "expected"),
    [
        ({"headless": True}, ["Go on.", "Go on."], ["Go on.", "Go on."]),
        ({}, ["Go on.", "Go on."], ["Go on."]),
        ({"colab": {"cell_id": "x"}}, ["Go on.", "Stop."], ["Stop."]),
    ],
)
def test_a_front_end_with_no_cell_ids(kernel, options, messages, expected):
    kernel.run(BUILD)
    for message in messages:
        kernel.run(follow_up(message), **options)
    assert turns(kernel, kernel.run) == expected


def test_a_mistake_is_named_at_its_cell(kernel):
    kernel.run(BUILD, id="build")
    assert "stands alone" in kernel.refuse("%%dage build --follow-up --timeout 3\nMore.", id="a")
    assert "is empty" in kernel.refuse("%%dage build --follow-up\n\n", id="a")
    assert 'Did you mean "build"' in kernel.run("%%dage biuld --follow-up\nx", id="a").warnings
    kernel.run("%%dage check --gate\ntrue", id="check")
    assert "follow_ups" in kernel.start("%%dage check --follow-up\nx", id="a").finish().warnings


def test_completion_and_help_know_the_flag(kernel):
    assert "%%dage build --follow-up" in kernel.complete("%%dage build --fol")
    assert "NAME --follow-up" in kernel.value("get_ipython().find_cell_magic('dage').__doc__")
