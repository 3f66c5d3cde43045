"""Takes the pictures for the docs, into the folder that is named. See scripts/screenshots."""

import sys
import tempfile
from pathlib import Path

from support.examples import copy_examples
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
    with lab.open(lab.root / "quickstart.ipynb", **WINDOW) as notebook:
        notebook.run_all()
        notebook.wait_for(notebook.page.locator(".jp-CodeCell").last)
        notebook.page.locator(".dage", has_text="Gate failed").screenshot(path=path)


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


if __name__ == "__main__":
    images = Path(sys.argv[1])
    with (
        tempfile.TemporaryDirectory() as folder,
        open_lab(folder, {"TMPDIR": folder, "SCRIPTED_PACE": "2"}) as lab,
    ):
        copy_examples(lab.root)
        showcase_at_work(lab, images / "dashboard.png")
        failed_gate(lab, images / "gate.png")
        runs_panel(lab, images / "runs-panel.png")
