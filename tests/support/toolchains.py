"""Real test runners for a scratch project: Vitest, which `.ci/agents` installs, and Cargo."""

import os
import shutil
from pathlib import Path

from support.programs import require

# Read now, since a test's environment is emptied.
_PATH = os.pathsep.join(
    (str(Path(__file__).parents[2] / ".tools/node_modules/.bin"), os.environ["PATH"])
)
_RUSTUP_HOME = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))


def _put_on_path(program, monkeypatch):
    found = shutil.which(program, path=_PATH)
    if found:
        monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{Path(found).parent}")
    require(program)
    return Path(found)


def use_vitest(project, monkeypatch):
    """Gives the project a node_modules that has it."""
    _put_on_path("npm", monkeypatch)
    program = _put_on_path("vitest", monkeypatch).resolve()
    packages = project.root / "node_modules"
    (packages / ".bin").mkdir(parents=True)
    (packages / "vitest").symlink_to(program.parent)
    (packages / ".bin/vitest").symlink_to(program)
    monkeypatch.setenv("npm_config_update_notifier", "false")
    monkeypatch.setenv("npm_config_offline", "true")


def use_cargo(monkeypatch):
    _put_on_path("cargo", monkeypatch)
    monkeypatch.setenv("RUSTUP_HOME", _RUSTUP_HOME)
    monkeypatch.setenv("CARGO_NET_OFFLINE", "true")
