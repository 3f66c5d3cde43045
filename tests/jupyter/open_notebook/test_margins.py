"""What the kernel tells the extension of each cell."""

import pytest
from support.page import Page


@pytest.fixture
def page(kernel):
    page = Page(
        kernel,
        helper="def double(n): return 2 * n\ntopic = 'bees'\nunused = 1",
        settings="%%dage\nvars: {x: 1, y: 1}",
        a="%%dage a --python\ndouble(2)",
        b="%%dage b --shell --deps a\necho ${vars.x} ${py.topic}",
        c="%%dage c --shell --deps b\nexit 3",
        go="%dage run --allow-fail",
    )
    page.run()
    return page


def stale(marks):
    return {id: mark["stale"] for id, mark in marks.items() if "stale" in mark}


def test_each_cell_has_its_nodes_status_and_time(page):
    marks = page.marks(lambda marks: marks["c"].get("ended"))
    assert {id: mark["status"] for id, mark in marks.items()} == {
        "a": "success",
        "b": "success",
        "c": "failed",
    }
    assert marks["a"]["started"] < marks["a"]["ended"] <= marks["b"]["started"]
    assert "exit status 3" in marks["c"]["reason"] and not stale(marks)


@pytest.mark.parametrize(
    ("id", "source", "first", "cause"),
    [
        ("a", "%%dage a --python\ndouble(3)", "a", "its code changed"),
        ("helper", "def double(n): return n + n", "a", "the variable double changed"),
        ("helper", "topic, unused = 'ants', 2", "b", "the variable topic changed"),
        ("settings", "%%dage\nvars: {y: 2, x: 2}", "b", "${vars.x} changed"),
        (
            "settings",
            "%%dage\nvars: {x: 1}\ndefaults: {timeout: 9}",
            "a",
            "the default timeout changed",
        ),
    ],
)
def test_staleness_says_why_and_flows_to_dependants(page, id, source, first, cause):
    page.cells[id] = source
    if id == "helper":
        page.run(id)
    found = stale(page.marks(stale))
    assert list(found) == list("abc")["abc".index(first) :] and found[first] == cause
    assert first == "a" or found["c"] == 'it follows "b"'


def test_undoing_an_edit_or_running_again_ends_staleness(page):
    before, page.cells["a"] = page.cells["a"], "%%dage a --python\n5"
    page.marks(stale)
    edited, page.cells["a"] = page.cells["a"], before
    page.marks(lambda marks: not stale(marks))
    page.cells["a"] = edited
    assert not page.up_to("a").error
    found = stale(page.marks(lambda marks: "a" not in stale(marks)))
    assert found == {"b": '"a" has run again', "c": 'it follows "b"'}


def test_a_wrong_cell_says_so_as_it_is_typed(page):
    page.cells["b"] = "%%dage b --shel\nls"
    marks = page.marks(lambda marks: "problem" in marks["b"])
    assert 'Did you mean "--shell"?' in marks["b"]["problem"]


def test_a_cell_with_several_nodes_shows_the_one_that_failed(kernel):
    kernel.project.write("f.yaml", "nodes: {good: {cmd: 'true'}, bad: {cmd: 'false'}}")
    page = Page(kernel, load="%dage load f.yaml", go="%dage run --allow-fail")
    page.run()
    mark = page.marks(lambda marks: marks["load"].get("ended"))["load"]
    assert (mark["nodes"], mark["node"], mark["status"]) == (["good", "bad"], "bad", "failed")


def test_a_front_end_without_the_extension_gets_no_marks(kernel):
    cells = [kernel.run("%%dage a --shell\nsleep 0.3", id="a"), kernel.run("%dage run", id="go")]
    own = [m["content"] for cell in cells for m in cell.messages if m["msg_type"] == "comm_msg"]
    assert not [content for content in own if content["comm_id"] == "dage-cells"]
