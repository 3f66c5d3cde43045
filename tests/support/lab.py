"""Drives real JupyterLab and Notebook 7 in Chromium: on loopback, with a temporary HOME.

    with open_lab(folder) as lab, lab.notebook("%load_ext dage_nb", "%dage run") as notebook:
        notebook.run_all()
        expect(notebook.node("build")).to_have_attribute("data-status", "success")

Tests import the fixture `lab`, which starts one server and one browser for their module.
"""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from textwrap import dedent
from urllib.parse import urlsplit

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 60_000
_BROWSERS = ("chromium", "chromium-browser", "google-chrome")
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "apputils-extension/themes": {"adaptive-theme": True},  # follows the page's colour scheme
    "docmanager-extension/plugin": {"autosave": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}
_EXTENSION = Path(__file__).parents[2] / "dage_nb/labextension"
_CURRENT = "jupyterapp.shell.currentWidget"
NOTEBOOK = f"{_CURRENT}.content"
_NOTE_NEXT_CLICK = """addEventListener("click", (event) => {
    window.clickWasIgnored = event.target.closest("[aria-disabled=true]") !== null;
}, {capture: true, once: true})"""
_EXECUTED = re.compile(r"\[\d+\]")


def find_chromium():
    return next(filter(None, map(shutil.which, _BROWSERS)), None)


def require_chromium():
    if find_chromium() is None:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("Browser tests need chromium on PATH.")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    require_chromium()
    with open_lab(tmp_path_factory.mktemp("lab")) as opened:
        yield opened


@contextmanager
def open_browser():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium())
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def open_lab(folder, env=None):
    """Serves `folder`/work. Kernels get `env` on top of an environment built from scratch."""
    home, root = Path(folder, "home"), Path(folder, "work")
    root.mkdir(parents=True, exist_ok=True)
    for plugin, settings in _SETTINGS.items():
        path = home / f".jupyter/lab/user-settings/@jupyterlab/{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
    extension = home / "data/labextensions/dage-nb"  # the checkout's, whichever is installed
    extension.parent.mkdir(parents=True)
    extension.symlink_to(_EXTENSION)
    token = secrets.token_hex(16)
    log = Path(folder, "server.log")
    with log.open("w") as output:
        server = subprocess.Popen(
            [
                *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root"),
                *("--ip=127.0.0.1", "--port=0", f"--IdentityProvider.token={token}"),
                "--LabApp.expose_app_in_browser=True",
                "--JupyterNotebookApp.expose_app_in_browser=True",
                "--LabApp.extension_manager=readonly",  # the default one asks PyPI
            ],
            cwd=root,
            env={
                "HOME": str(home),
                "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
                "LANG": "C.UTF-8",
                "JUPYTER_PATH": str(home / "data"),
                "JUPYTER_RUNTIME_DIR": str(home / "runtime"),
                **(env or {}),
            },
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        with open_browser() as browser:
            yield Lab(browser, _wait_for_address(server, home / "runtime", log), token, root, log)
    finally:
        server.terminate()
        server.wait(timeout=60)


def _wait_for_address(server, runtime, log):
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        for path in runtime.glob("jpserver-*.json"):
            with suppress(json.JSONDecodeError):  # it is still being written
                return json.loads(path.read_text())["url"]
        time.sleep(0.1)
    raise RuntimeError(f"JupyterLab did not start:\n{log.read_text()}")


class Lab:
    def __init__(self, browser, url, token, root, log):
        self.browser, self.url, self.token, self.root, self.log = browser, url, token, root, log
        self.home = root.parent / "home"
        self._numbers = count()

    def notebook(self, *cells, **options):
        """Writes a notebook in a folder of its own, and opens it."""
        path = self.root / f"folder-{next(self._numbers)}" / "flow.ipynb"
        path.parent.mkdir()
        document = nbformat.v4.new_notebook(
            cells=[nbformat.v4.new_code_cell(dedent(cell).strip()) for cell in cells],
            metadata={"kernelspec": {"name": "python3", "display_name": "Python 3"}},
        )
        nbformat.write(document, path)
        return self.open(path, **options)

    @contextmanager
    def open(self, path, app="lab", theme="light", size=(1280, 1000), scale=1):
        """Opens a notebook below `root` in "lab" or in "notebook". Its kernel ends afterwards."""
        context = self.browser.new_context(
            viewport={"width": size[0], "height": size[1]},
            color_scheme=theme,
            device_scale_factor=scale,
        )
        context.set_default_timeout(PATIENCE_MS)
        notebook = Notebook(context.new_page(), Path(path))
        relative = notebook.path.relative_to(self.root).as_posix()
        route = f"lab/workspaces/w{next(self._numbers)}/tree" if app == "lab" else "notebooks"
        try:
            notebook.page.goto(f"{self.url}{route}/{relative}?token={self.token}")
            notebook.wait_for_kernel()
            if app == "lab":
                notebook.page.evaluate("jupyterapp.shell.collapseLeft()")
            yield notebook
        finally:
            headers = {"Authorization": f"token {self.token}"}
            for session in context.request.get(f"{self.url}api/sessions", headers=headers).json():
                if session["path"] == relative:
                    address = f"{self.url}api/sessions/{session['id']}"
                    context.request.delete(address, headers=headers)
            context.close()


class Notebook:
    """An open notebook. `errors` are uncaught in the page; `outside` are requests off loopback."""

    def __init__(self, page, path):
        self.page, self.path, self.folder = page, path, path.parent
        self.errors, self.outside = [], []
        page.on("pageerror", lambda error: self.errors.append(error.stack or error.message))
        page.on("request", self._note_request)
        page.on("dialog", lambda dialog: dialog.accept())

    def _note_request(self, request):
        address = urlsplit(request.url)
        if address.scheme.startswith("http") and address.hostname != "127.0.0.1":
            self.outside.append(request.url)

    def wait_for_kernel(self):
        session = f"window.{_CURRENT.replace('.', '?.')}?.sessionContext"
        self.page.wait_for_function(f"{session}?.session?.kernel?.status === 'idle'")
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def command(self, name):
        """Starts one of JupyterLab's commands, and doesn't wait for it."""
        self.page.evaluate("name => { jupyterapp.commands.execute(name) }", name)

    def run_all(self):
        self.command("notebook:run-all-cells")

    def run(self, source):
        """Adds a cell at the end and starts it. Returns the cell."""
        index = self.page.evaluate(
            f"""source => {{
                const notebook = {_CURRENT}.content;
                notebook.model.sharedModel.addCell({{cell_type: "code", source}});
                return notebook.widgets.length - 1;
            }}""",
            dedent(source).strip(),
        )
        return self.run_cell(index)

    def run_cell(self, index):
        # In one step, since a dashboard that keeps its focus makes its own cell the active one.
        self.page.evaluate(
            f"""index => {{
                {_CURRENT}.content.activeCellIndex = index;
                jupyterapp.commands.execute("notebook:run-cell");
            }}""",
            index,
        )
        return self.cell(index)

    def execute(self, source):
        """Runs a new cell to its end, and returns the text of its outputs."""
        cell = self.run(source)
        self.wait_for(cell)
        return "\n".join(cell.locator(".jp-OutputArea-output").all_inner_texts()).strip()

    def wait_for(self, cell):
        cell.locator(".jp-InputPrompt").filter(has_text=_EXECUTED).wait_for(state="attached")

    def cell(self, index):
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index)

    @property
    def dashboard(self):
        """The last live dashboard."""
        return self.page.locator(".dage").last

    def node(self, name):
        return self.dashboard.locator(f"[data-node={json.dumps(name, ensure_ascii=False)}]")

    def button(self, name):
        return self.dashboard.get_by_role("button", name=name, exact=True)

    def press(self, name, within=None):
        """Clicks a button of the dashboard, and again if it had just moved and ignored that."""
        button = (within or self.dashboard).get_by_role("button", name=name, exact=True)
        for _ in range(5):
            self.page.evaluate(_NOTE_NEXT_CLICK)
            button.click()
            if not self.page.evaluate("window.clickWasIgnored"):
                return
        raise AssertionError(f"{name} takes no click")

    def save(self):
        self.page.evaluate(f"{_CURRENT}.context.save()")
        return nbformat.read(self.path, 4)

    def is_trusted(self):
        cells = f"[...{_CURRENT}.model.cells]"
        return self.page.evaluate(f"{cells}.every(cell => cell.trusted || !cell.outputs?.length)")

    def reload(self):
        """Loads the page again. The kernel lives on."""
        self.page.reload()
        self.wait_for_kernel()


def act(notebook, index, *commands):
    """Selects a cell, and waits for each of the notebook's commands."""
    notebook.page.evaluate(f"index => {{ {NOTEBOOK}.activeCellIndex = index }}", index)
    for name in commands:
        execute = "async name => { await jupyterapp.commands.execute(name) }"
        notebook.page.evaluate(execute, f"notebook:{name}")


def write(notebook, index, source):
    edit = f"([index, source]) => {NOTEBOOK}.widgets[index].model.sharedModel.setSource(source)"
    notebook.page.evaluate(edit, [index, source])


def margin(notebook, index):
    return notebook.cell(index).locator(".dage-margin")
