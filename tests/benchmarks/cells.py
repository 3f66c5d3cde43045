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


def measure():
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
