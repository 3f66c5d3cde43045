"""A detached run, in real JupyterLab."""

import re

from playwright.sync_api import expect

import dage_nb

RESTART = (
    "[...jupyterapp.shell.widgets('main')].find(w => w.sessionContext)"
    ".sessionContext.restartKernel()"
)


def test_a_detached_run_is_found_and_approved_after_the_kernel_restarts(notebook):
    book = notebook(
        "%load_ext dage_nb",
        "name = 'Ada'\nprint('ran', file=open('plain-cell', 'a'), flush=True)",
        "%%dage once --shell\necho ran >> earlier-run",
        "%dage run",
        "%dage reset",
        "%%dage ask --type approval\nGreet ${py.name}?",
        "%%dage greet --shell --deps ask\necho ${py.name} > greeted",
        "%dage run --detach",
    )
    try:
        expect(book.cell(7)).to_contain_text("the plain cells above run again")
        expect(book.cell(7).get_by_role("region", name="Approval: ask")).to_be_visible()
        book.command("notebook:clear-all-cell-outputs")
        book.page.evaluate(RESTART)
        book.wait_for_kernel()
        book.execute("%load_ext dage_nb")
        shown = book.run("%dage show")
        expect(shown.get_by_role("button", name="Approve", exact=True)).to_be_enabled()
        book.page.get_by_role("button", name="Runs").click()
        panel = book.page.locator(".dage-runs")
        expect(panel).to_contain_text("Greet Ada?")
        book.press("Approve", panel)
        expect(panel.locator("header")).to_contain_text("Succeeded")
        rows = panel.get_by_role("group", name="Runs").get_by_role("button")
        expect(rows).to_have_text([re.compile("Succeeded")] * 2)
    finally:
        dage_nb.attach(repo_dir=book.folder).cancel()
    assert (book.folder / "greeted").read_text() == "Ada\n"
    assert (book.folder / "plain-cell").read_text() == "ran\nran\n"
    assert (book.folder / "earlier-run").read_text() == "ran\n"
