"""Reading a run's work and answering its questions, in one notebook of real JupyterLab."""

import json
import re
from itertools import count
from textwrap import dedent

import pytest
from playwright.sync_api import expect
from support.agent_programs import builtin_env, claude_env
from support.scripted_api import Call, Say, ScriptedApi

HOSTILE_MARKDOWN = """\
<script>window.ran = 1</script> <img src="/absent-1.png" onerror="window.ran = 1">

![tracker](http://127.0.0.1:{port}/absent-2.png) [click](javascript:window.ran=1)
"""
_numbers = count()


def start(book, flow, flags="", **files):
    """Runs a flow file in a workspace of its own. Returns the cell and that folder."""
    name = f"case-{next(_numbers)}"
    folder = book.folder / name
    folder.mkdir()
    for file, text in {"flow.yaml": dedent(flow), **files}.items():
        (folder / file).write_text(text)
    return book.run(f"%dage run {name}/flow.yaml --repo-dir {name} {flags}"), folder


def expect_status(book, name, status):
    expect(book.node(name)).to_have_attribute("data-status", status)


def region(book, name):
    return book.dashboard.get_by_role("region", name=name, exact=True)


def report(chapters):
    body = "".join(f"## Part {i}\n\n{'Some **bold** words. ' * 47}\n\n" for i in range(chapters))
    return f"# The title\n\n{body}The last line."


def test_a_double_click_approves_one_question_and_the_next_stays_where_it_is(book):
    start(
        book,
        """
        nodes:
          first: {type: approval, prompt: "Merge?"}
          second: {type: approval, prompt: "Deploy to production?"}
        """,
    )
    approve = region(book, "Approval: first").get_by_role("button", name="Approve", exact=True)
    expect(book.page.locator(".dage-saved .dage")).to_be_visible()
    place, second = approve.bounding_box(), region(book, "Approval: second").bounding_box()
    approve.dblclick(delay=60)
    expect_status(book, "first", "success")
    book.page.mouse.click(place["x"] + 20, place["y"] + 10)  # a slow second click
    assert region(book, "Approval: second").bounding_box() == second
    expect(book.dashboard.locator(".dage-card:focus")).to_contain_text("Approved")
    book.press("Reject", region(book, "Approval: second"))
    expect_status(book, "second", "failed")


def test_keys_typed_in_a_note_never_reach_jupyter(book):
    cell, folder = start(book, "nodes: {ask: {type: approval, prompt: May I}}")
    cells = book.page.locator(".jp-Notebook .jp-Cell").count()
    book.press("Approve with a note…")
    for keys in ("d", "d", "Shift+Enter", "Escape", "a", "Control+Shift+Minus", "Control+Enter"):
        book.page.keyboard.press(keys)
    book.wait_for(cell)
    book.node("ask").click()
    assert book.dashboard.locator(".dage-body details .dage-text").inner_text() == "dd\na"
    assert book.page.locator(".jp-Notebook .jp-Cell").count() == cells
    assert len(list(folder.glob(".dage/runs/*"))) == 1


def test_a_rerun_says_what_it_will_run_runs_once_and_leaves_another_failure_alone(book):
    cell, folder = start(
        book,
        """
        nodes:
          leaf: {cmd: echo leaf >> log}
          other: {cmd: echo other >> log; test -e mended}
          ship: {deps: [other], cmd: echo ship >> log}
        """,
    )
    book.wait_for(cell)
    for name in ("mended", "log"):
        (folder / name).write_text("")
    book.node("leaf").click()
    region(book, "Selected node").get_by_role("button", name="Re-run from here").dblclick()
    prompt = book.dashboard.get_by_role("group", name="Re-run")
    expect(prompt.get_by_role("listitem")).to_have_text(["leaf"])
    book.button("Run 1 node").dblclick()
    expect(region(book, "Failed: other")).to_contain_text("in an earlier run")
    expect(cell).to_contain_text("RunFailed")

    book.press("Re-run from here", region(book, "Failed: other"))
    expect(prompt.get_by_role("listitem")).to_have_text(["other", "ship"])
    book.press("Run 2 nodes")
    expect_status(book, "ship", "success")
    expect(cell).not_to_contain_text("RunFailed")
    assert (folder / "log").read_text().split() == ["leaf", "other", "ship"]
    assert len(list(folder.glob(".dage/runs/*"))) == 3


def test_approving_after_a_refused_edit_applies_the_proposal(book):
    start(
        book,
        """
        replan: {mode: confirm}
        defaults: {agent: "command:cat plan"}
        nodes: {look: {adaptive: true, cmd: "echo '[REPLAN: more]'"}}
        """,
        plan="justification: more\nadd: {proposed: {cmd: 'true'}}",
    )
    card = region(book, "Change of plan: look")
    book.press("Edit", card)
    card.get_by_role("textbox").fill("add: [")
    book.press("Send", card)
    expect(card).to_contain_text(re.compile("can't be applied.*proposed", re.DOTALL))
    book.press("Approve", card)
    expect_status(book, "proposed", "success")


def test_show_latest_follows_a_live_run_and_its_buttons_work(book):
    cell, folder = start(book, "nodes: {ask: {type: approval, prompt: May I}}", "--background")
    book.wait_for(cell)
    shown = book.run(f"%dage show latest --repo-dir {folder.name}")
    book.press("Approve", shown)
    for view in (cell, shown):
        expect(view.locator("header")).to_contain_text("Succeeded")


def test_a_run_of_another_program_is_followed_with_its_buttons(book):
    (book.folder / "other").mkdir()
    (book.folder / "other/flow.yaml").write_text(
        "nodes: {held: {cmd: touch up; until test -e go; do sleep .05; done}}"
    )
    shown = book.run("""
        import os, subprocess, time
        other = subprocess.Popen(["dage", "run", "flow.yaml"], cwd="other", stderr=subprocess.DEVNULL)
        while not os.path.exists("other/up"): time.sleep(0.05)
        %dage show latest --repo-dir other
    """)
    try:
        expect(shown.locator("[data-node=held]")).to_have_attribute("data-status", "running")
        expect(book.button("Cancel")).to_have_count(1)
    finally:
        (book.folder / "other/go").touch()
    expect_status(book, "held", "success")


def test_a_hanging_item_is_found_by_its_value_and_a_failed_one_runs_again_alone(book):
    values = json.dumps([f"row-{1000 + i}" for i in range(300)])
    cell, folder = start(
        book,
        f"""
        nodes:
          each:
            over: {values}
            cmd: |
              echo ${{item}} >> log
              case ${{item}} in
                *1250) echo stuck; until test -e go; do sleep 0.05; done;;
                *1280|*1290) test -e go;;
              esac
        """,
    )
    expect(book.node("each")).to_contain_text("299/300 · 2 failed")
    book.dashboard.get_by_label("Find a node").fill("row-1250")
    book.page.keyboard.press("Enter")
    expect(region(book, "Selected node")).to_contain_text(
        re.compile(r"each\[250\].*row-1250.*stuck", re.DOTALL)
    )
    expect(book.dashboard.get_by_role("row", selected=True)).to_contain_text("running")
    (folder / "go").touch()
    book.wait_for(cell)
    expect(region(book, "Selected node")).to_contain_text(re.compile("success.*stuck", re.DOTALL))

    (folder / "log").write_text("")
    book.press("2 failed")
    book.dashboard.get_by_role("row").filter(has_text="row-1290").click()
    book.press("Re-run this item", region(book, "Selected node"))
    book.press("Run 1 node")
    expect(book.node("each")).to_contain_text("1/300 failed")
    assert (folder / "log").read_text() == "row-1290\n"


def test_a_long_answer_is_rendered_whole_from_its_top_and_stays_inert(book, lab):
    port = lab.url.rstrip("/").rpartition(":")[2]
    answer = report(20).replace("The last", HOSTILE_MARKDOWN.format(port=port) + "\nThe last")
    fetched = []
    book.page.on("request", lambda request: "absent-" in request.url and fetched.append(request))
    cell, folder = start(
        book, "nodes: {write: {prompt: Write., agent: 'command:cat answer'}}", answer=answer
    )
    book.wait_for(cell)
    book.node("write").click()
    body = book.dashboard.get_by_role("tabpanel")
    expect(body.get_by_role("heading", name="The title")).to_be_in_viewport()
    expect(body.get_by_role("heading")).to_have_count(21)
    expect(body).to_contain_text("<script>window.ran = 1</script>")
    book.press("Copy", region(book, "Selected node"))
    expect(book.button("Copied")).to_be_visible()
    assert book.page.evaluate("navigator.clipboard.readText()") == answer
    book.press("Fill the window")
    assert body.bounding_box()["height"] > 1200
    book.page.keyboard.press("Escape")

    book.execute(f"%dage show latest --repo-dir {folder.name} -o run.html")
    saved = next(one for one in book.save().cells if f"run {folder.name}/" in one.source)
    # As a trusted notebook shows it: with nothing sanitised.
    book.page.evaluate(
        "html => document.body.append(document.createRange().createContextualFragment(`<div id=saved hidden>${html}</div>`))",
        saved.outputs[0].data["text/html"].replace("dage-saved dage-", ""),
    )
    expect(book.page.locator("#saved h2")).to_have_count(20)
    page = book.page.context.new_page()
    page.on("request", lambda request: "absent-" in request.url and fetched.append(request))
    page.goto((book.folder / "run.html").as_uri())
    page.locator("[data-node]").click()
    for view in (body, book.page.locator("#saved details").first, page.get_by_role("tabpanel")):
        expect(view).to_contain_text("[image: tracker]")
        expect(view.locator("script, img, [onerror], [href^=javascript]")).to_have_count(0)
    assert (book.page.evaluate("window.ran"), page.evaluate("window.ran"), fetched) == (
        None,
        None,
        [],
    )
    page.close()


def test_output_that_the_page_lacks_is_fetched_as_one_scrolls(book):
    cell, _ = start(book, "nodes: {loud: {cmd: seq 300000}}")
    book.wait_for(cell)
    book.node("loud").click()
    body = book.dashboard.get_by_role("tabpanel")
    expect(body).to_contain_text("299999 300000")
    hole = body.get_by_text("more characters").last
    following = int(hole.evaluate("hole => hole.nextSibling.textContent.split('\\n')[1]"))
    hole.evaluate("hole => hole.scrollIntoView({block: 'nearest'})")
    expect(body).to_contain_text(" ".join(map(str, range(following - 1000, following + 1))))
    book.press("To the start")
    expect(body.locator(".dage-stdout").first).to_have_text(re.compile(r"^1\n2\n3\n"))


def test_an_interactive_plot_shows_as_in_a_cell_unless_a_model_could_have_written_it(book):
    html = "<p class=plot>still</p><script>[...document.querySelectorAll('.plot')].at(-1).append(' and drawn')</script>"
    code = json.dumps(f"from IPython.display import HTML\nHTML({html!r})")
    figure = json.dumps("import plotly.graph_objects as go\ngo.Figure(go.Bar(y=[1, 3, 2]))")
    cell, _ = start(
        book,
        f"""
        nodes:
          figure: {{code: {figure}}}
          own: {{code: {code}}}
          model: {{prompt: Hello., agent: "command:echo hi"}}
          after: {{deps: [model], code: {code}}}
        """,
    )
    book.wait_for(cell)
    body = book.dashboard.get_by_role("tabpanel")
    book.node("figure").click()
    expect(body.locator(".js-plotly-plot .bars .point")).to_have_count(3)
    book.node("own").click()
    expect(body.locator(".plot")).to_have_text("still and drawn")
    book.node("after").click()
    expect(body.frame_locator("iframe").locator(".plot")).to_have_text("still")
    book.press("Run its scripts")
    expect(body.frame_locator("iframe").locator(".plot")).to_have_text("still and drawn")


@pytest.mark.parametrize(
    ("agent", "environment", "tool", "argument"),
    [
        ("claude", claude_env, "Read", "file_path"),
        ("anthropic:claude-sonnet-4-5", builtin_env, "read_file", "path"),
    ],
)
def test_a_real_agents_tool_calls_spend_and_long_answer_show(
    book, tmp_path, agent, environment, tool, argument
):
    answer = report(100)
    assert len(answer) > 100_000
    with ScriptedApi(Call(tool, {argument: "notes.txt"}), Say(answer)) as api:
        book.execute(
            f"import os; before = dict(os.environ); os.environ.clear(); os.environ.update({environment(api, tmp_path)!r})"
        )
        flow = f"budget: {{usd: 0.01}}\nnodes: {{write: {{prompt: Report., agent: '{agent}'}}}}"
        cell, _ = start(book, flow, **{"notes.txt": "a note"})
        book.wait_for(cell)
        book.execute("os.environ.clear(); os.environ.update(before)")
    expect(book.dashboard.locator("header")).to_contain_text(
        re.compile(r"Succeeded.*\$0\.00\d\d of \$0\.01 · 240 tokens")
    )
    expect(book.dashboard.get_by_title(re.compile(r"^[1-9]\d?% of the budget"))).to_be_visible()
    book.node("write").click()
    body = book.dashboard.get_by_role("tabpanel")
    expect(body.get_by_role("heading", name="The title")).to_be_in_viewport()
    expect(body.locator("h2")).to_have_count(100)
    expect(body).to_contain_text("The last line.")
    book.dashboard.get_by_role("tab", name="Transcript").click()
    expect(body.locator(".dage-tool")).to_contain_text(re.compile(f"{tool}.*notes.txt"))
