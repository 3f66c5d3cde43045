"""Real flows, run by the magics in real JupyterLab and Notebook 7."""

import re

import nbformat
from nbformat.sign import NotebookNotary
from playwright.sync_api import expect

LOAD = "%load_ext dage_nb"
HELD = "until test -e go; do sleep 0.05; done"
FAILING = (
    LOAD,
    "%%dage\nautofix: false",
    "%%dage build --shell\necho built >> builds",
    "%%dage tests --gate --deps build\ntest -e fixed || { echo broken-$((40+2)) >&2; exit 3; }",
    "%%dage ship --shell --deps tests\necho shipped",
    "%dage run",
)


def expect_status(book, name, status):
    expect(book.node(name)).to_have_attribute("data-status", status)


def panel(book):
    return book.dashboard.get_by_role("region", name="Selected node")


def test_status_and_output_are_live_and_the_selection_outlasts_the_run(notebook):
    book = notebook(
        LOAD,
        f"%%dage slow --shell\necho first-$((1+1)); {HELD}; echo last-$((2+2))",
        "%%dage table --python --deps slow\nfrom IPython.display import HTML, display\n"
        "display(HTML('<table><tr><td>rich cell</td></tr></table>'))",
        "%dage run",
    )
    expect_status(book, "slow", "running")
    expect_status(book, "table", "pending")
    expect(book.node("slow")).to_contain_text(re.compile(r"shell · [1-9]\d*s"))
    book.node("slow").click()
    expect(panel(book)).to_contain_text("first-2")
    expect(book.cell(3).locator(".dage-saved .dage")).to_be_visible()
    assert "widget-view" not in str(book.save().cells[3].outputs)

    (book.folder / "go").touch()
    book.wait_for(book.cell(3))
    expect_status(book, "table", "success")
    expect(panel(book)).to_contain_text("last-4")
    book.node("slow").click()
    book.page.keyboard.press("ArrowRight")
    expect(panel(book).frame_locator("iframe").get_by_text("rich cell")).to_be_visible()
    book.page.keyboard.press("a")  # would add a cell, were the notebook listening
    expect(book.page.locator(".jp-Notebook .jp-Cell")).to_have_count(4)


def test_buttons_approve_edit_reject_and_cancel_under_a_plain_run(notebook):
    asks = "".join(f"\n  {name}: {{type: approval, prompt: May I}}" for name in ("a", "b", "c"))
    book = notebook(LOAD, f"%%dage\nnodes:{asks}", f"%%dage slow --shell\n{HELD}", "%dage run")

    def press(name, label):
        card = book.dashboard.get_by_role("region", name=f"Approval: {name}")
        book.press(label, card)

    press("a", "Approve")
    expect_status(book, "a", "success")
    press("b", "Reject")
    expect_status(book, "b", "failed")
    press("c", "Approve with a note…")
    book.page.keyboard.type("add a date")
    press("c", "Approve with this note")
    expect_status(book, "c", "success")
    book.node("c").click()
    expect(panel(book)).to_contain_text("add a date")
    book.press("Cancel")
    expect_status(book, "slow", "cancelled")
    expect(book.button("Cancel")).to_have_count(0)


def test_buttons_approve_reject_and_edit_a_replan_and_a_slip_comes_back(notebook):
    proposal = "justification: more\\nadd: {after-${DAGE_NODE#_replan_}: {cmd: echo proposed}}"
    book = notebook(
        LOAD,
        f'%%writefile planner.sh\nprintf "{proposal}"',
        "%%dage\nreplan: {mode: confirm}\ndefaults: {agent: 'command:bash planner.sh'}",
        *(f"%%dage {name} --shell --adaptive\necho '[REPLAN: too thin]'" for name in "abc"),
        "run = %dage run",
    )

    def card(name):
        return book.dashboard.get_by_role("region", name=f"Change of plan: {name}")

    def press(name, label):
        book.press(label, card(name))

    expect(card("a")).to_contain_text("after-a: {cmd: echo proposed}")
    expect(book.node("_replan_a")).to_contain_text("planner")
    press("a", "Approve")
    expect_status(book, "after-a", "success")
    press("b", "Reject")
    expect(book.dashboard).to_contain_text("the proposal was rejected")

    slip = "justification: mine\nadd: {mine: {deps: [nowhere], cmd: echo edited}}"
    press("c", "Edit")
    card("c").get_by_role("textbox").fill(slip)
    press("c", "Send")
    expect(card("c")).to_contain_text('depends on "nowhere"')
    press("c", "Edit")
    expect(card("c").get_by_role("textbox")).to_have_value(slip)
    card("c").get_by_role("textbox").fill(slip.replace("nowhere", "c"))
    press("c", "Send")
    book.wait_for(book.cell(6))
    added = "{name: node.output for name, node in run.items() if name[0] in 'am' and name != 'a'}"
    assert book.execute(added) == "{'after-a': 'proposed', 'mine': 'edited'}"


def test_a_dashboard_whose_kernel_restarted_says_so_and_offers_no_buttons(notebook):
    book = notebook(LOAD, "%%dage ok --type approval\nMay I?", "%dage run --background")
    expect(book.button("Approve")).to_be_visible()
    book.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    expect(book.dashboard).to_contain_text("as last seen")
    expect(book.button("Approve")).to_have_count(0)


def test_a_failed_gate_has_a_card_and_can_be_run_again_from_it(notebook):
    book = notebook(*FAILING)
    card = book.dashboard.get_by_role("region", name="Gate failed: tests")
    for part in ("test -e fixed", "exit status 3", "broken-42", "ship"):
        expect(card).to_contain_text(part)
    expect(book.dashboard).to_contain_text("%dage run --resume")
    book.wait_for(book.cell(5))

    (book.folder / "fixed").touch()
    book.press("Re-run from here")
    book.press("Run 2 nodes")
    expect_status(book, "ship", "success")
    expect(book.node("build")).to_contain_text("reused")
    expect(book.cell(5)).not_to_contain_text("RunFailed")
    assert (book.folder / "builds").read_text() == "built\n"

    book.dashboard.get_by_label("Run", exact=True).select_option(index=1)
    expect(card).to_contain_text("broken-42")
    book.dashboard.get_by_label("Run", exact=True).select_option(label="This run")
    expect_status(book, "tests", "success")
    [output] = book.save().cells[5].outputs
    assert "Succeeded" in output.data["text/html"]


def test_a_reopened_notebook_is_live_with_its_kernel_and_readable_without(notebook, lab):
    book = notebook(*FAILING)
    book.wait_for(book.cell(5))
    document = book.save()
    book.reload()
    book.node("build").click()
    expect(panel(book)).to_contain_text("Re-run from here")

    for trusted in (False, True):
        copy = book.folder / f"copy-{trusted}.ipynb"
        document.metadata["copy"] = trusted
        if trusted:
            NotebookNotary(data_dir=str(lab.home / ".local/share/jupyter")).sign(document)
        nbformat.write(document, copy)
        with lab.open(copy) as reopened:
            cell = reopened.cell(5)
            expect(cell).to_contain_text("broken-42")
            picture = cell.get_by_alt_text("The graph: 1 success, 1 failed, 1 skipped")
            expect(picture).not_to_have_js_property("naturalWidth", 0)
            expect(cell).not_to_contain_text("widget")
            assert reopened.is_trusted() == trusted


def test_a_flood_of_nodes_and_lines_ends_in_the_right_state(notebook):
    book = notebook(
        LOAD,
        "import json\nnodes = {f'n{i}': {'code': '1'} for i in range(1999)}\n"
        "json.dump({'nodes': {'loud': {'cmd': 'seq 100000'}, **nodes}}, open('big.yaml', 'w'))",
        "%dage load big.yaml",
        "%dage run",
    )
    expect(book.dashboard.locator("[data-node][data-status=success]")).to_have_count(2000)
    book.dashboard.get_by_label("Find a node").fill("loud")
    book.page.keyboard.press("Enter")
    expect(panel(book)).to_contain_text("99999 100000")


def test_notebook_7_shows_a_background_run_and_saves_its_end(notebook):
    cells = (LOAD, f"%%dage slow --shell\n{HELD}", "%dage run --background")
    book = notebook(*cells, app="notebook", theme="dark")
    expect_status(book, "slow", "running")
    assert book.execute("6 * 7") == "42"
    (book.folder / "go").touch()
    expect_status(book, "slow", "success")
    book.execute("import time; time.sleep(0.5)")
    assert "Succeeded" in book.save().cells[2].outputs[0].data["text/html"]


def test_a_note_that_is_being_typed_keeps_the_keyboard(notebook):
    book = notebook(LOAD, "%%dage ask --type approval\nMay I", "%dage run")
    book.press("Approve with a note…")
    book.page.keyboard.type("add a date", delay=300)  # past the moment that a run counts as long
    book.press("Approve with this note")
    expect_status(book, "ask", "success")
    book.node("ask").click()
    expect(panel(book)).to_contain_text("add a date")
