"""The extension's panel of runs, its notifications, and a reload, in real JupyterLab."""

import re

from playwright.sync_api import expect

ASKING = ("%load_ext dage_nb", "%%dage ask --type approval\n**May**\nI?", "%dage run")
# Holds back the kernel's socket, as a slow connection does.
SLOW_SOCKET = """
const Real = WebSocket;
window.WebSocket = class extends Real {
  constructor(url, protocols) {
    super(url, protocols);
    if (!url.includes("/channels")) return;
    const late = new Promise((resolve) => setTimeout(resolve, 5000));
    for (const event of ["open", "message"]) {
      let handler;
      Object.defineProperty(this, `on${event}`, {set: (given) => (handler = given)});
      this.addEventListener(event, (happened) => late.then(() => handler?.(happened)));
    }
  }
};
"""
NOTIFICATIONS = """async () => {
    const [copy] = Object.values(_JUPYTERLAB["dage-nb"].packages["@jupyterlab/apputils"]);
    const {Notification} = (await copy.get())();
    window.notified = () => Notification.manager.notifications.map((one) => one.message).join();
}"""


def panel(book):
    return book.page.locator(".dage-runs")


def approve(book, within):
    book.press("Approve", within)


def test_a_run_comes_back_to_its_cell_after_a_slow_reload_and_tells_of_its_end(notebook):
    book = notebook(*ASKING)
    expect(book.cell(2).locator(".dage-saved .dage")).to_contain_text("May I?")
    book.page.add_init_script(SLOW_SOCKET)
    book.page.reload()  # before any save, so the cell is empty
    expect(book.cell(2).locator(".dage header")).to_contain_text(re.compile(r"done · (\d\ds|\d+m)"))
    book.page.evaluate(NOTIFICATIONS)
    book.page.wait_for_function("notified() === 'flow.ipynb: ask asks: May I?'")
    approve(book, book.cell(2))
    book.page.wait_for_function("notified() === 'flow.ipynb: the run succeeded.'")
    outputs = "jupyterapp.shell.currentWidget.model.cells.get(2).toJSON().outputs"
    book.page.wait_for_function(f"String({outputs}[0].data['text/plain']).startsWith('Succeeded')")
    assert len(book.save().cells[2].outputs) == 1


def test_the_panel_outlasts_a_cleared_cell_a_reload_and_the_kernel(notebook):
    held = "%%dage wait --shell\nuntil test -e go; do sleep 0.05; done; echo went-$((1+1))"
    book = notebook(ASKING[0], held, "%%dage ask --type approval --deps wait\nMay I?", ASKING[2])
    expect(book.cell(3).locator(".dage-saved .dage")).to_be_visible()
    book.command("notebook:clear-all-cell-outputs")
    (book.folder / "go").touch()
    book.page.get_by_role("button", name="Show the run").click()  # in the notification
    expect(panel(book).get_by_role("region", name="Approval: ask")).to_be_visible()
    assert panel(book).bounding_box()["x"] > book.cell(0).bounding_box()["x"] + 300

    with book.page.expect_response(
        lambda r: "workspaces" in r.url and "dage-runs" in (r.request.post_data or "")
    ):
        book.page.evaluate(
            "jupyterapp.shell.activateById(jupyterapp.shell.widgets('main').next().value.id)"
        )
    book.page.reload()
    approve(book, panel(book))
    runs = panel(book).get_by_role("group", name="Runs").get_by_role("button")
    expect(runs).to_have_text([re.compile("Succeeded")])

    book.page.evaluate(
        "[...jupyterapp.shell.widgets('main')].find(w => w.sessionContext).sessionContext.restartKernel()"
    )
    book.page.evaluate(
        "document.dispatchEvent(new CustomEvent('dage:show-node', {detail: {node: 'wait'}}))"
    )
    expect(panel(book).get_by_role("tabpanel")).to_contain_text("went-2")
    expect(panel(book).get_by_role("button", name="Re-run from here")).to_have_count(0)
    panel(book).get_by_role("button", name="Go to cell").click()
    expect(book.cell(1)).to_have_class(re.compile("jp-mod-active"))


def test_notebook_7s_panel_follows_a_run_that_blocks_the_kernel(notebook):
    program = (
        "import dage_nb\nflow = dage_nb.Flow()\n"
        "flow.add('wait', cmd='echo up-$((1+1)); until test -e go; do sleep 0.05; done').run()"
    )
    book = notebook(program, app="notebook")
    expect(book.node("wait")).to_have_attribute("data-status", "running")
    book.page.get_by_role("button", name="Runs").click()
    expect(panel(book)).to_contain_text("up-2")
    expect(panel(book).get_by_role("button", name="Cancel")).to_be_visible()
    (book.folder / "go").touch()
    expect(panel(book).locator("header")).to_contain_text("Succeeded")
