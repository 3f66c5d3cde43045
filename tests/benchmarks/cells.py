"""Bringing a flow into line with its open notebook, beside defining its cells in a real kernel."""

import statistics
import tempfile
import time
from pathlib import Path

from support.kernel import open_kernel
from support.page import Page
from support.project import Project

CELLS = 200


def source(number, edition):
    deps = f"--deps n{number - 1}" if number else ""
    return f"%%dage n{number} {deps}\n" + f"Do step {number} of edition {edition} with care. " * 8


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def plain_source(number, edition):
    """Each builds on the one above, so that the flow needs them all."""
    before = f"step{number - 1}(rows{number - 1})" if number else "[]"
    return (
        f"def step{number}(rows):\n    return [row + {edition} for row in rows if row][:9]\n"
        f"rows{number} = {before}\nrows{number}.append({number})"
    )


def with_plain_cells():
    """Half of the cells are plain, and each of the others reads one's variable."""
    with tempfile.TemporaryDirectory() as folder, open_kernel(Project(Path(folder))) as kernel:
        cells = {}
        for n in range(CELLS // 2):
            cells |= {f"p{n}": plain_source(n, 0), f"c{n}": source(n, 0) + f"${{py.rows{n}}}"}
        page = Page(kernel, **cells, go="%dage validate")
        kernel.run("%%dage warm --shell\ntrue\n"), kernel.run("%dage validate\n%dage reset")
        defining = timed(lambda: [kernel.run(text, id=id) for id, text in cells.items()])

        def checking(edited):
            times = []
            for edition in range(1, 6):
                page.cells |= {
                    f"p{n}": plain_source(n, edition + 10 * edited) for n in range(edited)
                }
                times.append(timed(lambda: page.run("go")))
            return statistics.median(times) / defining

        return {
            f"validate, half of {CELLS} cells plain, {edited} of those edited / defining": checking(
                edited
            )
            for edited in (0, 1, CELLS // 2)
        }


def measure():
    return with_node_cells() | with_plain_cells()


def with_node_cells():
    with tempfile.TemporaryDirectory() as folder, open_kernel(Project(Path(folder))) as kernel:
        ids = [f"c{number}" for number in range(CELLS)]
        page = Page(kernel, **{id: source(n, 0) for n, id in enumerate(ids)}, go="%dage validate")
        kernel.run("%%dage warm --shell\ntrue\n"), kernel.run("%dage validate\n%dage reset")
        # Without the extension, which is the quicker way. All of `validate` counts against us.
        defining = timed(lambda: [kernel.run(page.cells[id], id=id) for id in ids])

        def aligning(edited):
            times = []
            for edition in range(1, 6):
                page.cells |= {ids[n]: source(n, edition + 10 * edited) for n in range(edited)}
                times.append(timed(lambda: page.run("go")))
            return statistics.median(times) / defining

        return {
            f"validate, 1 of {CELLS} cells edited / defining them": aligning(1),
            f"validate, all {CELLS} edited / defining them": aligning(CELLS),
            "defining them with the extension / without": timed(lambda: page.run(*ids)) / defining,
        }
