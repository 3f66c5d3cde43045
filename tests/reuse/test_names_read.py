import pytest

from dage_nb.flow.document import Document
from dage_nb.launch.plan import prepare
from dage_nb.launch.run import start
from dage_nb.runtime.options import Options


def words():
    return "a b".split()  # noqa: SIM905


def is_reused(code, **namespace):
    document = Document.from_mapping({"nodes": {"a": {"code": code, "cache": True}}}, "")
    run = start(prepare(document, Options(flow="flow", namespace=namespace))).wait()
    assert run.ok
    return run["a"].reused


@pytest.mark.parametrize(
    "code", ["'a b'.split()", "split = 1\nsplit", "[split for split in 'ab']", words]
)
def test_a_variable_that_the_code_never_reads_leaves_it_reusable(project, monkeypatch, code):
    assert not is_reused(code)
    monkeypatch.setitem(globals(), "split", object())
    assert is_reused(code, split=object())


def test_a_variable_that_it_may_read_counts(project):
    code = "if False: size = 1\nglobals().get('size') and size"
    assert [is_reused(code, size=size) for size in (1, 1, 2)] == [False, True, False]
    assert not is_reused(code)
