"""A change is reviewed, revised, approved, undone and applied, in real JupyterLab."""

import os

from playwright.sync_api import expect
from support.lab import lab  # noqa: F401

AGENT = """%%writefile agent.sh
if grep -q docstring; then
    printf 'def invert(x):\\n    "One over x."\\n    return 1 / x\\n' > maths.py
else
    printf 'def invert(x):\\n    return 1 / x\\n' > maths.py
fi
echo This answer is scripted.
"""


def picture(book, name):
    if folder := os.environ.get("SCREENSHOTS"):
        book.dashboard.screenshot(path=f"{folder}/{name}.png")


def test_a_change_is_reviewed_revised_approved_and_undone(lab):  # noqa: F811
    cells = (
        "%load_ext dage_nb",
        AGENT,
        "%%dage build --agent 'command:bash agent.sh'\nAdd invert to maths.py.",
        "%%dage tests --gate --deps build\ngrep -q invert maths.py",
        "%%dage land --type approval --review --deps tests\nLand it?",
        "run = %dage run",
    )
    with lab.notebook(*cells) as book:
        book.run_all()
        maths = book.folder / "maths.py"
        card = book.dashboard.get_by_role("region", name="Review: land")
        expect(card.get_by_role("group", name="maths.py")).to_contain_text("return 1 / x")
        expect(card).to_contain_text("passed")
        book.press("Revise…")
        book.page.keyboard.type("Nearly, but add a docstring.")
        picture(book, "review")
        book.press("Send")
        expect(card.get_by_role("group", name="maths.py")).to_contain_text("One over x.")
        picture(book, "revised")
        book.press("Approve")
        book.wait_for(book.cell(5))

        changes = book.dashboard.get_by_role("group", name="Changes to the files")
        book.press("Diff of the run")
        expect(changes.get_by_role("group", name="maths.py")).to_contain_text("One over x.")
        book.press("Undo the run")
        expect(changes).to_contain_text("Took back the changes of build")
        picture(book, "undone")
        assert not maths.exists()
        book.press("Apply the run")
        expect(changes).to_contain_text("Applied the changes of build")
        maths.write_text(maths.read_text().replace("1 / x", "x ** -1"))
        book.node("build").click()
        book.press("Undo build")
        expect(changes.get_by_role("alert")).to_contain_text("maths.py: the same lines")
        assert "x ** -1" in maths.read_text()
    assert [error for error in book.errors if "blob:" in error] == []


def test_a_rejection_leaves_what_the_user_saved_during_the_run(lab):  # noqa: F811
    wait = 'until [ -e "$SAVED" ]; do sleep .05; done'
    cells = (
        "%load_ext dage_nb",
        f"%%writefile agent.sh\n{wait}\necho 'def as_json(): ...' >> report.py",
        "import os\nos.environ['SAVED'] = os.path.abspath('thesis.tex')",
        "!touch report.py; git init -q; git add .; git -c user.name=T -c user.email=t@example.com commit -qm 1",
        "%%dage build --agent 'command:bash agent.sh'\nAdd a --json flag to the report command.",
        "%%dage tests --gate --deps build\ngrep -q as_json report.py",
        "%%dage land --type approval --review --deps tests\nKeep this change?",
        "run = %dage run",
    )
    with lab.notebook(*cells, size=(1280, 1400)) as book:
        book.run_all()
        report, thesis = book.folder / "report.py", book.folder / "thesis.tex"
        expect(book.node("build")).to_have_attribute("data-status", "running")
        thesis.write_text("mine")
        card = book.dashboard.get_by_role("region", name="Review: land")
        expect(card).to_contain_text("build changed report.py")
        report.write_text(f"import json\n{report.read_text()}")
        expect(card).to_contain_text("Changed since, outside the run, and shown too: report.py")
        expect(card.get_by_role("group", name="report.py")).to_contain_text("import json")
        book.press("Revise…")
        book.page.keyboard.type("Not this way.")
        picture(book, "changed-under-review")
        book.press("Reject with this note")
        book.wait_for(book.cell(7))
        expect(book.dashboard).to_contain_text("rejected: Not this way; its work was taken back")
        picture(book, "rejected")
        assert (report.read_text(), thesis.read_text()) == ("import json\n", "mine")
