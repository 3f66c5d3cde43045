from contextlib import ExitStack

import pytest
from support.lab import lab  # noqa: F401


def check_page(book, lab):  # noqa: F811
    assert [error for error in book.errors if "blob:" in error or "dage-nb/" in error] == []
    assert book.outside == []
    assert "rate exceeded" not in lab.log.read_text()


@pytest.fixture
def notebook(lab):  # noqa: F811
    """Opens and runs a notebook, which must raise no error of ours and reach for no network."""
    opened = []
    with ExitStack() as stack:

        def start(*cells, **options):
            opened.append(stack.enter_context(lab.notebook(*cells, **options)))
            opened[-1].run_all()
            return opened[-1]

        yield start
    for each in opened:
        check_page(each, lab)


@pytest.fixture(scope="module")
def shared_book(lab):  # noqa: F811
    with lab.notebook(size=(1280, 1400)) as book:
        book.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        book.execute("%load_ext dage_nb")
        yield book


@pytest.fixture
def book(shared_book, lab):  # noqa: F811
    """An open notebook that a module's tests share, with no output left and no run going."""
    yield shared_book
    shared_book.page.evaluate(
        "jupyterapp.shell.currentWidget.sessionContext.session.kernel.interrupt()"
    )
    shared_book.execute("%dage cancel")
    shared_book.command("notebook:clear-all-cell-outputs")
    check_page(shared_book, lab)
