"""A run stops if a variable that it reads is behind the notebook, and only then."""

import pytest
from support.page import Page, outputs

RUN = "%dage run --json"
TABLE = "import pandas as pd\ndf = pd.DataFrame({'a': [1, 2]})"
BOX = "class Box:\n    def grow(self, n): self.n = n\nbox = Box()"


def page_of(kernel, cells, code):
    sources = {f"c{number}": source for number, source in enumerate(cells)}
    page = Page(kernel, **sources, node=f"%%dage a --python\n{code}", go=RUN)
    page.run()
    return page


def take(page, steps):
    """A number runs that cell. A pair edits it, or deletes it if the text is None."""
    for step in steps:
        if isinstance(step, int):
            page.attempt(f"c{step}")
        elif step[1] is None:
            del page.cells[f"c{step[0]}"]
        else:
            page.cells[f"c{step[0]}"] = step[1]


@pytest.mark.parametrize(
    ("cells", "code", "steps", "needed", "cause", "output"),
    [
        (["k = 2"], "k * 4", [(0, "k = 10")], [0], "been edited", "40"),
        (["k = 2", "def f(): return k"], "f()", [(0, "k = 3")], [0], "been edited", "3"),
        (["k = 2", "m = k + 1"], "m", [(0, "k = 3"), 0], [1], "has changed since", "4"),
        (["k = 2", "k += 1"], "k", [1], [0, 1], "has changed since", "3"),
        (["k = 2", "k = 3"], "k", [(1, None)], [0], "has changed since", "2"),
        (["k = 2", "pass"], "k", [(1, "k = 7")], [1], "been edited", "7"),
        (["r = [1]", "x = 0"], "r", [(1, "r.append(2)")], [1], "been edited", "[1, 2]"),
        (["r = []", "def f(to): to.append(1)", "f(r)"], "r", [2], [0, 2], "changed", "[1]"),
        (["d = [{}]", "for r in d: r['a'] = 1"], "d", [(1, None)], [0], "changed", "[{}]"),
        ([BOX, "box.grow(1)"], "box.n", [(1, "box.grow(2)")], [1], "been edited", "2"),
        (["%%time\nk = 2"], "k", [(0, "%%time\nk = 3")], [0], "been edited", "3"),
        (["k = !echo 2"], "k[0]", [(0, "k = !echo 3")], [0], "been edited", "3"),
        (["from math import *"], "sqrt(4)", [(0, "from cmath import *")], [0], "edited", "(2+0j)"),
    ],
)
def test_the_run_stops_and_offers_just_the_cells_that_it_needs(
    kernel, cells, code, steps, needed, cause, output
):
    page = page_of(kernel, cells, code)
    take(page, steps)
    error = page.attempt("go").error
    assert error.startswith("FlowError: cell [")
    assert cause in error
    offered = page.offer("go")
    assert offered[-len(needed) :] == [f"c{number}" for number in needed]
    assert outputs(page.run(*offered, "go")) == {"a": output}


@pytest.mark.parametrize(
    ("cells", "code", "steps"),
    [
        (["k = 2"], "k", [(0, "# Two.\nk  =  2")]),
        (["k = 2", "other = 1"], "k", [(1, "other = k +")]),
        (["import os\nk = 2", "m = k"], "m", [(0, "import os, re\nk = 2\nj = 1"), 0]),
        ([TABLE, "df.head()\nprint(df)"], "len(df)", [1, 1, (1, None)]),
        ([TABLE, "df['b'] = df['a']", "df['c'] = 1"], "len(df)", [(1, "df['b'] = df['a'] * 2"), 1]),
        (["k = 0\nfor n in range(3): k += n"], "k", [0, 0]),
        (["if 1: k = 1\nelse: k = 2"], "k", [(0, "if 0: k = 1\nelse: k = 2"), 0]),
        (["k = 2", "j = 1"], "k, j", [(1, "j = 5\n1 / 0"), 1]),
        (["import random", "random.seed(1)"], "random.random()", [1]),
        (["k = 2", "def f(): return k"], "f()", [(0, "k = 3"), 0]),
    ],
)
def test_everyday_work_goes_through(kernel, cells, code, steps):
    page = page_of(kernel, cells, code)
    take(page, steps)
    assert not page.attempt("go").error


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([(0, None)], "]: it set topic, which the flow reads, and is no longer in the notebook."),
        ([(0, "subject = 1")], "]: it has been edited, and no longer sets topic"),
        ([(0, "topic = missing"), 0], "]: it ended in an error."),
        ([(0, "topic = (")], "]: it has been edited since it ran."),
    ],
)
def test_a_prompts_variable_counts_and_its_cell_is_named(kernel, steps, message):
    page = Page(kernel, c0="topic = 'bees'", ask="%%dage ask\nOn ${py.topic}.", go=RUN)
    page.run()
    take(page, steps)
    assert message in page.attempt("go").error
    assert kernel.project.asked() == ["ask"]


def test_a_cell_below_the_run_is_named_and_the_runs_own_cell_may_set_what_it_likes(kernel):
    page = Page(kernel, a="%%dage a --python\nlate", go=f"for late in (1, 2):\n    {RUN}")
    page.run("go", "go")
    page.cells |= {"go": RUN, "below": "late = 3"}
    page.run("below")
    assert "it sets late too late for the flow" in page.attempt("go").error


def test_only_the_variables_of_the_nodes_that_run_count_and_show_only_warns(kernel):
    nodes = {"a": "%%dage a --python\nk", "b": "%%dage b --python\n1"}
    page = Page(kernel, k="k = 1", **nodes, go=f"{RUN} b", look="%dage validate")
    page.run("go")
    assert "cell 1: it has not been run." in page.run("look").warnings


def test_what_a_cell_took_from_a_run_is_behind_once_that_has_run_again(kernel):
    first = {"a": "%%dage a --python\n1", "first": "run = %dage run", "got": "got = run.output"}
    page = Page(kernel, **first, b="%%dage b --python\ngot", go=RUN)
    page.run()
    page.run("first")
    assert page.attempt("go").error
    assert page.offer("go") == ["got"]


def test_a_flow_of_the_api_is_held_to_the_same(kernel):
    define = "import dage_nb\nflow = dage_nb.Flow()"
    page = Page(kernel, k="k = 1", flow=define, a="@flow.node\ndef a(): return k", go="flow.run()")
    page.run()
    page.run("a", "go")
    page.cells["k"] = "k = 2"
    assert "has been edited since it ran" in page.attempt("go").error


def test_run_up_to_here_offers_the_cells_above_once_and_sets_the_runs_variable(kernel):
    cells = {"write": "open('data', 'w').write('5')", "a": "%%dage a --shell\ncat data"}
    page = Page(kernel, load="%load_ext dage_nb", **cells, go="mine = %dage run", end="mine.ok")
    assert "has not run the 1 plain cell above" in page.up_to("a").error
    assert page.offer("a") == ["write"]
    assert "RunFailed" in page.up_to("a", skipsCells=True).error
    page.run("write")
    assert not page.up_to("a").error
    assert kernel.value("mine.output") == "5"
