"""The dashboard's speed, with real flows in real JupyterLab."""

import json
import statistics
import tempfile
import time
from pathlib import Path

from jupyter_client.manager import start_new_kernel
from playwright.sync_api import expect
from support.lab import open_lab

ROUNDS = 7

# Notes when each success is painted, and how long the page is ever unresponsive.
WATCH = """() => {
    window.painted = {};
    window.longestTask = 0;
    new MutationObserver((changes) => requestAnimationFrame(() => {
        for (const {target: {dataset}} of changes)
            if (dataset.status === "success") painted[dataset.node] ??= Date.now();
    })).observe(document.body, {subtree: true, attributeFilter: ["data-status"]});
    new PerformanceObserver((tasks) => {
        longestTask = Math.max(longestTask, ...tasks.getEntries().map((task) => task.duration));
    }).observe({type: "longtask"});
}"""

TIMED_RUN = """
import time
from contextlib import nullcontext
from unittest.mock import patch
from dage_nb.dashboard.layout import lay_out
from dage_nb.dashboard.widget import Dashboard

def timed_run(shown):
    lay_out.cache_clear()
    idle = dict.fromkeys(("show", "__call__", "finish"), lambda *args: None)
    with nullcontext() if shown else patch.multiple(Dashboard, **idle):
        start = time.perf_counter()
        get_ipython().run_line_magic("dage", "run --force")
        open("seconds", "w").write(str(time.perf_counter() - start))
"""


def measure() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        with open_lab(folder) as lab, lab.notebook() as book:
            book.execute("%load_ext dage_nb")
            book.page.evaluate(WATCH)
            figures = _latency(book) | _floods(book) | _overhead(book)
            figures["iopub_limit_hits"] = lab.log.read_text().count("rate exceeded")
        manager, client = start_new_kernel(cwd=folder)
        try:
            client.execute_interactive("%load_ext dage_nb", timeout=120)
            return figures | _cells(client) | _overhead_in_kernel(client, Path(folder))
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)


def _load(book, nodes):
    (book.folder / "flow.yaml").write_text(json.dumps({"nodes": nodes}))
    book.execute("%dage reset\n%dage load flow.yaml")


def _chains(count, **keys):
    """Ten side by side."""
    return {f"n{i}": {**keys, "deps": [f"n{i - 10}"] if i >= 10 else []} for i in range(count)}


def _latency(book):
    """From the last statement of a node to the frame that shows its success."""
    nodes = _chains(200, code="import time; time.sleep(0.2); time.time()")
    for i in range(10):
        nodes[f"n{i}"]["code"] = "import time; time.sleep(2); time.time()"  # as the widget loads
    _load(book, nodes)
    book.execute("run = %dage run")
    expect(book.dashboard.locator("[data-status=success]")).to_have_count(200)
    ended = json.loads(book.execute("print([run[f'n{i}'].value for i in range(200)])"))
    painted = book.page.evaluate("painted")
    delays = [painted[f"n{i}"] - 1000 * at for i, at in enumerate(ended)]
    return {
        "status_delay_200_nodes_median_ms": statistics.median(delays),
        "status_delay_200_nodes_worst_ms": max(delays),
    }


def _floods(book):
    figures = {}
    loud = {
        "loud": {
            "cmd": "for i in $(seq 0 99); do seq $((i*1000+1)) $((i*1000+1000)); sleep .02; done"
        }
    }
    for label, nodes in (("2000_nodes", _chains(2000, cmd="true")), ("100000_lines", loud)):
        _load(book, nodes)
        book.page.evaluate("longestTask = 0")
        cell = book.run("run = %dage run")
        if nodes is loud:
            book.node("loud").click()
            expect(book.dashboard.get_by_role("tabpanel")).to_contain_text("99999 100000")
        book.wait_for(cell)
        expect(cell.locator("[data-node][data-status=success]")).to_have_count(len(nodes))
        figures[f"longest_freeze_{label}_ms"] = book.page.evaluate("longestTask")
        book.command("notebook:clear-all-cell-outputs")
    return figures


def _overhead(book):
    """The browser draws on the same cores that run the flow."""

    def execute(source):
        book.execute(source)
        book.command("notebook:clear-all-cell-outputs")
        book.page.wait_for_timeout(500)

    return _slowdowns(execute, book.folder, "browser")


def _overhead_in_kernel(client, folder):
    """The kernel's share alone, as when the browser is on another machine."""

    def execute(source):
        client.execute_interactive(source, output_hook=id, allow_stdin=True, timeout=120)

    return _slowdowns(execute, folder, "kernel")


def _slowdowns(execute, folder, where):
    figures = {}
    for command in ("true", "sleep 0.05"):
        (folder / "flow.yaml").write_text(json.dumps({"nodes": _chains(200, cmd=command)}))
        execute("%dage reset\n%dage load flow.yaml" + TIMED_RUN)
        figures[f"200 `{command}`, shown / not, {where}"] = _slowdown(execute, folder)
    return figures


def _slowdown(execute, folder):
    ratios = []
    for _ in range(ROUNDS):
        seconds = {}
        for shown in (True, False):
            execute(f"timed_run({shown})")
            seconds[shown] = float((folder / "seconds").read_text())
            (folder / "seconds").unlink()
        ratios.append(seconds[True] / seconds[False])
    return statistics.median(ratios)


def _cells(client):
    """Defines a chain of 200 nodes, a cell for each."""
    seconds, sizes = [], []
    for i in range(200):
        messages, start = [], time.perf_counter()
        source = f"%%dage n{i} --shell {f'--deps n{i - 1}' if i else ''}\ntrue"
        client.execute_interactive(source, output_hook=messages.append, timeout=120)
        seconds.append(time.perf_counter() - start)
        sizes.append(sum(len(json.dumps(m["content"].get("data", ""))) for m in messages))
    first, last = statistics.median(seconds[:20]), statistics.median(seconds[-20:])
    return {
        "define_cell_200_ms": 1000 * last,
        "define_last_20_cells_over_first_20": last / first,
        "output_size_200_cells_over_100": sum(sizes) / sum(sizes[:100]),
    }
