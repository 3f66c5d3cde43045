"""`doctor`."""

import os
import shutil
from argparse import Namespace

from dage_nb.agents.registry import spec_problem, survey
from dage_nb.dashboard.drawing import graphviz_problem
from dage_nb.runtime.options import agent_spec
from dage_nb.workspace.git import git_problem


def doctor(arguments: Namespace) -> int:
    """Fails only for what every flow needs. Agents are a choice."""
    tools = {
        "bash": None if shutil.which("bash") else "it is not on PATH. Install it.",
        "git": git_problem(),
        "Graphviz": graphviz_problem(),
    }
    default = agent_spec(None, None)
    agents = [*survey(os.environ), (f"the default, {default}", spec_problem(default, os.environ))]
    for title, checks in (("Tools", tools.items()), ("Agents", agents)):
        print(title)
        for name, problem in checks:
            print(f"  ✗ {name}: {problem}" if problem else f"  ✓ {name}")
    return int(any(tools.values()))
