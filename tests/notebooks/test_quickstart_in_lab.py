from playwright.sync_api import expect
from support.examples import PATH_WITHOUT_AGENTS, copy_examples
from support.lab import open_lab, require_chromium

# Polling could miss a status that lasts a second.
NOTE_STATUSES = """() => {
    window.statuses = [];
    new MutationObserver(() => {
        const status = document.querySelector('.dage [data-node="build"]')?.dataset.status;
        if (status && status !== statuses.at(-1)) statuses.push(status);
    }).observe(document.body, {subtree: true, childList: true, attributeFilter: ["data-status"]});
}"""


def test_run_all_shows_an_agent_at_work_its_repair_a_follow_up_and_a_share(tmp_path):
    require_chromium()
    with open_lab(tmp_path, {"PATH": PATH_WITHOUT_AGENTS}) as lab:
        copy_examples(lab.root)
        with lab.open(lab.root / "quickstart.ipynb") as notebook:
            page = notebook.page
            page.evaluate(NOTE_STATUSES)
            notebook.run_all()
            last = page.locator(".jp-CodeCell").last
            notebook.wait_for(last)
            expect(last).to_contain_text("Wrote quickstart.ipynb with 2 runs")
            assert page.evaluate("statuses")[-2:] == ["running", "success"]
            first, second = page.locator(".dage").nth(0), page.locator(".dage").nth(1)
            for node in (
                first.locator('[data-node="_autofix_check"]'),
                second.locator('[data-node="hours"]'),
            ):
                expect(node).to_have_attribute("data-status", "success")
            assert notebook.errors == notebook.outside == []
