"""Each wheel brings the JupyterLab extension, with no Node at hand."""

import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from dage_nb.sharing.binder import _write_wheel

CHECKOUT = Path(__file__).parents[1]
EXTENSION = CHECKOUT / "dage_nb/labextension"


def python(*arguments, cwd=None, **env):
    env["PATH"] = str(Path(sys.executable).parent)
    command = [sys.executable, "-m", *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def build_wheel(folder):
    python("hatchling", "build", "--target", "wheel", "--directory", folder, cwd=CHECKOUT)


def files_in(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize("write", [build_wheel, _write_wheel], ids=["built", "shared"])
def test_jupyterlab_finds_the_extension_of_an_installed_wheel(tmp_path, write):
    write(tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    site, home = tmp_path / "site", str(tmp_path)
    python(
        "pip", "install", "--no-deps", "--no-index", "--no-compile", "-t", site, wheel, HOME=home
    )
    data = site / "share/jupyter"
    assert files_in(data / "labextensions/dage-nb") == files_in(EXTENSION)
    listed = python("jupyterlab.labextensions", "list", HOME=home, JUPYTER_PATH=str(data))
    assert re.search(rf"{re.escape(str(data))}/labextensions\s+dage-nb v.*enabled.*OK", listed)


def test_the_extension_has_the_packages_version():
    version = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["version"]
    assert json.loads((EXTENSION / "package.json").read_text())["version"] == version
