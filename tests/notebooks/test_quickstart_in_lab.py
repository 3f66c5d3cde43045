from playwright.sync_api import expect
from support.examples import copy_examples
from support.lab import lab  # noqa: F401

# Polling could miss a status that lasts a second.
NOTE_STATUSES = """() => {
    window.statuses = [];
    new MutationObserver(() => {
        const status = document.querySelector('.dage [data-node="modules"]')?.dataset.status;
        if (status && status !== statuses.at(-1)) statuses.push(status);
    }).observe(document.body, {subtree: true, childList: true, attributeFilter: ["data-status"]});
}"""


def test_run_all_shows_a_node_at_work_a_failed_gate_and_the_fix(lab):  # noqa: F811
    copy_examples(lab.root)
    with lab.open(lab.root / "quickstart.ipynb") as notebook:
        page = notebook.page
        page.evaluate(NOTE_STATUSES)
        notebook.run_all()
        failed, fixed = page.locator(".dage").nth(0), page.locator(".dage").nth(1)
        expect(failed.locator('[data-node="check"]')).to_have_attribute("data-status", "failed")
        assert page.evaluate("statuses")[-2:] == ["running", "success"]
        expect(failed).to_contain_text("is not a row: ")
        expect(failed.locator('[data-node="largest"]')).to_have_attribute("data-status", "skipped")
        expect(fixed.locator('[data-node="largest"]')).to_have_attribute("data-status", "success")
        expect(page.locator(".jp-OutputArea-output").last).to_contain_text("typing")
        assert notebook.errors == notebook.outside == []
