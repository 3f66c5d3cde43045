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
