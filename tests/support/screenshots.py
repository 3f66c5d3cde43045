"""Takes the pictures for the docs, into the folder that is named. See scripts/screenshots."""

import sys
import tempfile
from pathlib import Path

from support.examples import PATH_WITHOUT_AGENTS, copy_examples
from support.lab import open_lab

WINDOW = {"size": (1280, 1000), "scale": 1.5}


def showcase_at_work(lab, path):
    with lab.open(lab.root / "build-a-blog.ipynb", **WINDOW) as notebook:
        notebook.run_all()
        notebook.page.get_by_text("[scripted] Jinja's filter").wait_for()  # the repair
        cell = notebook.page.locator(".jp-Cell", has=notebook.dashboard)
        cell.evaluate("cell => cell.scrollIntoView({block: 'center'})")  # clear of the toolbar
        notebook.page.wait_for_timeout(500)  # the graph makes room for it
        cell.screenshot(path=path)


def failed_gate(lab, path):
    cells = (
        "%load_ext dage_nb",
        "%%dage table --shell\nprintf 'ast\\t96\\ncsv\\n' > modules.tsv",
        "%%dage check --gate --deps table --autofix false\n"
        'awk \'NF != 2 { print "line " NR " has no count"; exit 1 }\' modules.tsv',
        "%%dage largest --shell --deps check\nsort -k2nr modules.tsv",
    )
    with lab.notebook(*cells, **WINDOW) as notebook:
        notebook.run_all()
        notebook.run("%dage run --allow-fail")
        failed = notebook.page.locator(".dage", has_text="Gate failed")
        failed.wait_for()
        notebook.page.wait_for_timeout(500)
        failed.screenshot(path=path)


def repaired_code(lab, path):
    with lab.open(lab.root / "quickstart.ipynb", **WINDOW) as notebook:
        notebook.run_all()
        notebook.wait_for(notebook.page.locator(".jp-CodeCell").last)
        first = notebook.page.locator(".dage").first
        first.locator("[data-node=_autofix_check]").click()
        first.get_by_text("Changes (1)").click()
        first.evaluate("dashboard => dashboard.scrollIntoView({block: 'center'})")
        notebook.page.wait_for_timeout(1500)
        first.screenshot(path=path)


def labelled_table(lab, path):
    with lab.open(lab.root / "label-a-table-replay/replay.ipynb", **WINDOW) as notebook:
        notebook.run_all()
        notebook.page.get_by_text("is reproduced").wait_for(timeout=180_000)
        first = notebook.page.locator(".dage").first
        first.locator("[data-node=review_first]").click()
        notebook.page.wait_for_timeout(1500)
        first.evaluate("dashboard => dashboard.scrollIntoView({block: 'start'})")
        notebook.page.screenshot(path=path, clip={**first.bounding_box(), "height": 614})


def search_chart(lab, path):
    with lab.open(lab.root / "make-it-faster-replay/replay.ipynb", size=(1180, 1000)) as notebook:
        notebook.run_all()
        notebook.page.get_by_text("is reproduced").wait_for(timeout=180_000)
        notebook.page.locator(".dage").first.screenshot(path=path)


def replay_verdict(lab, path):
    """Of the folder that the quickstart has shared."""
    shared = lab.root / "quickstart-work/1/shared/replay.ipynb"
    with lab.open(shared, size=(1100, 760), scale=1.5) as notebook:
        notebook.run_all()
        notebook.page.get_by_text("is reproduced").wait_for(timeout=120_000)
        first = notebook.page.locator(".dage").first
        first.evaluate("dashboard => dashboard.scrollIntoView({block: 'end'})")
        notebook.page.wait_for_timeout(1000)
        notebook.page.screenshot(path=path)


def runs_panel(lab, path, theme="light"):
    answer = "\n".join(
        (
            "# Review of `parse_date` (scripted)\n\nTwo inputs are **read wrongly**:\n",
            "| Input | Gives | Should give |\n|---|---|---|",
            "| `2026-13-01` | January 2027 | An error |\n| `1/2/26` | The year 26 | 2026 |\n",
            '```python\nif not 1 <= month <= 12:\n    raise ValueError(f"no month {month}")\n```',
        )
    )
    cells = (
        "%load_ext dage_nb",
        '%%dage review --agent "command:cat answer.md"\nReview parse_date.',
        "%%dage merge --type approval --deps review\nMerge as it is?",
    )
    with lab.notebook(*cells, theme=theme, size=(1400, 860)) as notebook:
        (notebook.folder / "answer.md").write_text(answer)
        notebook.run_all()
        notebook.run("%dage run")
        notebook.button("Approve").wait_for()
        notebook.command("dage-nb:show-runs")
        notebook.page.locator(".dage-runs [data-node=review]").click()
        notebook.page.locator(".dage-runs pre").wait_for()
        notebook.page.wait_for_timeout(600)  # its buttons settle
        notebook.page.screenshot(path=path)


PICTURES = {
    "dashboard": showcase_at_work,
    "gate": failed_gate,
    "runs-panel": runs_panel,
    "repair": repaired_code,
    "replay": replay_verdict,
    "table": labelled_table,
    "search": search_chart,
}

if __name__ == "__main__":
    images = Path(sys.argv[1])
    with (
        tempfile.TemporaryDirectory() as folder,
        open_lab(
            folder, {"TMPDIR": folder, "SCRIPTED_PACE": "2", "PATH": PATH_WITHOUT_AGENTS}
        ) as lab,
    ):
        copy_examples(lab.root)
        for name, take in PICTURES.items():
            if name in sys.argv[2:] or not sys.argv[2:]:
                take(lab, images / f"{name}.png")
