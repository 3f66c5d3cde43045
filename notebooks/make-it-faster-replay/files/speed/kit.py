"""What make-it-faster.ipynb needs besides its flow: a copy of the project, and an agent."""

import os
import shlex
import shutil
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
WORK = HERE.parent / "speed-work"
SCRIPTED_AGENT = "scripted:" + shlex.join([sys.executable, str(HERE / "scripted_agent.py")])


def enter_new_project() -> None:
    """Moves the kernel into a fresh copy, so that each Run All starts from the slow function."""
    WORK.mkdir(exist_ok=True)
    (WORK / ".gitignore").write_text("*\n")
    last = max((int(name) for name in os.listdir(WORK) if name.isdecimal()), default=0)
    os.chdir(shutil.copytree(HERE / "project", WORK / str(last + 1)))
