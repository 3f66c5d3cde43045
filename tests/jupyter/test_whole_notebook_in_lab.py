"""Plain cells, copied gates, re-runs, reuse and replay, as a user of JupyterLab meets them."""

import re
import shutil

import pytest
from playwright.sync_api import expect
from support.chat_endpoint import ChatEndpoint
from support.lab import act, lab, margin, write  # noqa: F401

LOAD, RUN = "%load_ext dage_nb", "run = %dage run"


@pytest.fixture
def jupyter(request):
    return request.getfixturevalue("lab")


def click(notebook, label):
    notebook.page.get_by_role("button", name=label, exact=True).click()


def test_plain_cells_are_run_with_one_click_and_the_variable_follows_each_button(jupyter):
    times = "%%dage times --python\nk * 4"
    each = "%%dage each --shell --over [1, 2, 3] --deps times\ncat ready"
    with jupyter.notebook("k = 2", LOAD, times, each, RUN) as notebook:
        act(notebook, 2)
        notebook.cell(2).get_by_role("button", name="Run up to here").click()
        expect(notebook.cell(2)).to_contain_text("cell 1: it has not been run.")
        click(notebook, "Run 1 cell and go on")
        expect(margin(notebook, 2)).to_have_attribute("data-state", "success")
        assert notebook.execute("print(run['times'].value)") == "8"

        write(notebook, 0, "k = 10")
        expect(margin(notebook, 2)).to_contain_text("has been edited since it ran")
        act(notebook, 4, "run-cell")
        expect(notebook.cell(4)).to_contain_text("cell [1]: it has been edited since it ran.")
        click(notebook, "Run 1 cell and go on")
        expect(notebook.cell(4)).to_contain_text("RunFailed")
        assert notebook.execute("print(run['times'].value, run.ok)") == "40 False"

        (notebook.folder / "ready").write_text("yes")
        notebook.node("each").click()
        notebook.press("Re-run 3 failed")
        notebook.press("Run 1 node")
        expect(margin(notebook, 3)).to_have_attribute("data-state", "success")
        assert notebook.execute("print(run['each[0]'].output)") == "yes"

        write(notebook, 2, times.replace("4", "5"))
        expect(margin(notebook, 2)).to_contain_text("its code changed")
        notebook.node("times").click()
        notebook.press("Re-run from here")
        notebook.press("Run 2 nodes")
        expect(margin(notebook, 2)).to_have_attribute("data-state", "success")
        assert notebook.execute("print(run.wait()['times'].value)") == "50"

        gate = "%%dage tests --gate --autofix false\n"
        write(notebook, 2, gate + "false"), write(notebook, 3, gate + "true")
        act(notebook, 4, "run-cell")
        expect(notebook.cell(4)).to_contain_text("and a gate can't be replaced")
        assert not notebook.errors


def test_buttons_work_while_flow_run_blocks_and_a_note_outlasts_a_reload(jupyter):
    flow = "import dage_nb\nflow = dage_nb.Flow().add('ok', type='approval', prompt='Go?')"
    with jupyter.notebook(flow, "run = flow.run()") as notebook:
        act(notebook, 0, "run-cell")
        cell = notebook.run_cell(1)
        notebook.press("Approve")
        notebook.wait_for(cell)
        assert notebook.execute("print(run.ok)") == "True"

        notebook.execute(LOAD), notebook.execute("%%dage ok --type approval\nGo?")
        notebook.execute("run = %dage run --background")
        notebook.press("Approve with a note…")
        notebook.page.keyboard.type("Half a thou")
        notebook.save()
        notebook.reload()
        expect(notebook.page.get_by_role("textbox", name="Note")).to_have_value("Half a thou")


def test_reuse_follows_the_files_and_the_workspace_and_a_replay_the_cells(jupyter):
    with ChatEndpoint() as endpoint:
        cells = (
            f"{LOAD}\n%env OPENAI_BASE_URL={endpoint.url}",
            "%%dage audit --agent command:cat\nAudit the code.",
            "%%dage ask --llm openai:m --over [a, b]\nSay ${item}.",
            RUN,
            "import glob\nprint('total', sum(int(open(n).read()) for n in glob.glob('*.csv')))",
        )
        with jupyter.notebook(*cells) as notebook:
            files = {"app.py": "1", "jan.csv": "100", "feb.csv": "50", ".gitignore": "feb.csv"}
            for name, text in files.items():
                (notebook.folder / name).write_text(text)
            act(notebook, 0, "run-all-cells")
            notebook.save()
            act(notebook, 3, "run-cell")
            expect(margin(notebook, 1)).to_contain_text("reused")
            (notebook.folder / "app.py").write_text("2")
            notebook.execute("pass")
            expect(margin(notebook, 1)).to_contain_text("staleapp.py changed")
            act(notebook, 3, "run-cell")
            expect(margin(notebook, 1)).to_contain_text("succeeded")

            said = notebook.execute("%dage share ../shared --check")
            assert re.search("total 150 +│ +total 100", said)
            notebook.execute("!echo 'nodes: {{a: {{cmd: ls}}}}' > other.yaml")
            notebook.execute("%dage run other.yaml\n%dage clean --keep 1")
            copy = shutil.copy(notebook.path, notebook.folder / "final.ipynb")
        with jupyter.open(copy) as notebook:
            act(notebook, 0, "run-all-cells")
            expect(margin(notebook, 2)).to_have_attribute("data-state", "success")
    assert len(endpoint.requests) == 2
