"""What quickstart.ipynb needs besides its flow: an empty folder to work in, and an agent."""

import os
import shlex
import shutil
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
WORK = HERE.parent / "quickstart-work"  # beside the notebook, where Jupyter's file browser reaches
SCRIPTED_AGENT = "scripted:" + shlex.join([sys.executable, str(HERE / "scripted_agent.py")])


def enter_new_folder() -> None:
    """Moves the kernel into an empty folder, so that each Run All starts from nothing."""
    WORK.mkdir(exist_ok=True)
    (WORK / ".gitignore").write_text("*\n")
    last = max((int(name) for name in os.listdir(WORK) if name.isdecimal()), default=0)
    folder = WORK / str(last + 1)
    folder.mkdir()
    os.chdir(folder)


def choose_agent() -> str:
    """Sets DAGE_AGENT, unless you have, and says which agent that is."""
    installed = (name for name in ("claude", "codex") if shutil.which(name))
    agent = os.environ.setdefault("DAGE_AGENT", next(installed, SCRIPTED_AGENT))
    if agent == SCRIPTED_AGENT:
        return "No agent is installed, so a scripted stand-in plays its part. No model is called."
    return f"The agent is {agent}. Any run but a replay will call it, on your account."
