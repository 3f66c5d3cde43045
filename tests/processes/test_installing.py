import shlex
import sys
from importlib import metadata

import pytest

from dage_nb.processes.installing import install_command


@pytest.fixture
def installed(tmp_path, monkeypatch):
    (tmp_path / "METADATA").write_text(
        "Name: dage-nb\nRequires-Dist: psutil>=6\n"
        "Requires-Dist: dask[distributed]>=2025.1; extra == 'dask'\n"
        'Requires-Dist: jupyterlab>=4; extra == "lab"\n'
    )
    monkeypatch.setattr(metadata, "distribution", lambda _: metadata.PathDistribution(tmp_path))
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setattr(sys, "executable", "/my env/bin/python")
    return tmp_path


@pytest.mark.parametrize(
    ("file", "text", "program"),
    [
        ("INSTALLER", "pip\n", ["/my env/bin/python", "-m", "pip", "install"]),
        ("INSTALLER", "uv", ["uv", "pip", "install", "--python", "/my env/bin/python"]),
        ("pipx_metadata.json", "{}", ["pipx", "inject", "{name}"]),
    ],
)
def test_the_command_fits_the_installer_and_never_asks_pypi_for_us(installed, file, text, program):
    (installed / file).write_text(text)
    words = [word.format(name=installed.name) for word in program]
    last = shlex.split(install_command("dask").rpartition("&&")[2])
    assert last == [*words, "dask[distributed]>=2025.1"]
