"""Python nodes see the workspace's modules as they are now."""

import importlib
import sys
from importlib import import_module
from types import ModuleType

import nbformat
import pytest
from support.project import statuses

from dage_nb import Flow


@pytest.fixture(autouse=True)
def importable(project, monkeypatch):
    monkeypatch.syspath_prepend(project.root)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    yield
    for name in [name for name in sys.modules if name.startswith("shop")]:
        del sys.modules[name]


def test_a_gate_judges_the_repaired_module_under_the_command(project):
    project.write("shop.py", "PRICE = 1\n")
    project.agent("echo 'PRICE = 2' > shop.py")
    flow = "nodes: {check: {role: gate, code: 'import shop; shop.PRICE == 2'}}"
    assert project.report(flow)["nodes"]["check"]["status"] == "success"
    assert project.asked() == ["_autofix_check"]


@pytest.mark.parametrize(
    "code",
    ["from shop import prices\nprices.PRICE == 1", "from shop.till import PRICE\nPRICE == 1"],
)
def test_a_gate_fails_once_a_module_that_it_reaches_is_broken(project, code):
    project.write("shop/prices.py", "PRICE = 1\n")
    project.write("shop/till.py", "from shop.prices import PRICE\n")
    flow = Flow(autofix=False).add("before", role="gate", code=code)
    flow.add("edit", deps="before", cmd="echo 'PRICE = 2' > shop/prices.py")
    flow.add("after", deps="edit", role="gate", code=code)
    assert statuses(flow.run()) == {"before": "success", "edit": "success", "after": "failed"}


@pytest.mark.parametrize("code", ["shop.prices.price()", "price()"])
def test_what_a_cell_imported_is_brought_up_to_date(project, monkeypatch, code):
    project.write("shop/prices.py", "def price(): return 1\n")
    cell = vars(sys.modules["__main__"])
    monkeypatch.setitem(cell, "price", import_module("shop.prices").price)
    monkeypatch.setitem(cell, "shop", import_module("shop"))
    flow = Flow().add("edit", cmd="echo 'def price(): return 2' > shop/prices.py")
    assert flow.add("read", deps="edit", code=code).run()["read"].value == 2
    assert eval(code, cell) == 1
    importlib.reload(cell["shop"].prices)
    assert cell["shop"].prices.price() == 2


@pytest.mark.parametrize(
    ("cell", "code", "value"),
    [
        ("from shop import LIMIT", "LIMIT", 999),
        ("from shop import LIMIT as most", "most", 999),
        ("from shop import *", "LIMIT", 999),
        ("from shop import LIMIT\ndef limit(): return LIMIT", "limit()", 999),
        (
            "import shop\ndef inner(): return shop.LIMIT\ndef outer(): return inner()",
            "outer()",
            999,
        ),
        ("from shop import LIMIT\ndef limit(): return LIMIT", "limit", 999),
        ("from shop import LIMIT\nLIMIT = 1", "LIMIT", 1),
    ],
)
def test_a_constant_and_a_helpers_imports_are_brought_up_to_date(
    project, monkeypatch, cell, code, value
):
    project.write("shop.py", "LIMIT = 1\n")
    monkeypatch.setitem(sys.modules, "__main__", notebook := ModuleType("__main__"))
    notebook._ih = [cell]
    exec(cell, vars(notebook))
    flow = Flow().add("edit", cmd="echo 'LIMIT = 999' > shop.py")
    flow.add("read", deps="edit", code=notebook.limit if code == "limit" else code)
    assert flow.run()["read"].value == value


def test_unchanged_and_installed_modules_are_imported_once(project, monkeypatch):
    project.write("shop.py", "class Item: pass\n")
    project.write(".venv/site-packages/shop_tools.py", "")
    monkeypatch.syspath_prepend(project.root / ".venv/site-packages")
    flow = Flow().add("make", code="import shop, shop_tools\nshop.Item()")
    flow.add("install", deps="make", cmd="echo 'NEW = 1' > .venv/site-packages/shop_tools.py")
    flow.add("check", deps=["make", "install"], code="import shop\nisinstance(make, shop.Item)")
    assert flow.run()["check"].value is True


def test_a_run_in_another_workspace_imports_that_ones_module(project, monkeypatch):
    flow = Flow().add("read", code="import shop\nshop.PLACE")
    for folder in (project.root, project.outside):
        (folder / "shop.py").write_text(f"PLACE = {folder.name!r}\n")
        monkeypatch.syspath_prepend(folder)
        assert flow.run(repo_dir=folder).output == folder.name


def test_a_loaded_notebook_explains_a_name_that_only_a_plain_cell_imports(project):
    cells = map(nbformat.v4.new_code_cell, ["import math", "%%dage area --python\nmath.pi"])
    path = project.outside / "flow.ipynb"
    nbformat.write(nbformat.v4.new_notebook(cells=list(cells)), path)
    assert "Only %%dage cells are read" in project.run(path)["area"].reason
