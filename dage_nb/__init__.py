"""Graphs of AI agents, shell commands and Python, defined and watched in Jupyter."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if sys.platform == "win32":
    raise ImportError(
        "dage-nb needs bash and POSIX processes, which native Windows lacks. Install it in WSL: "
        "https://learn.microsoft.com/windows/wsl/install"
    )

if TYPE_CHECKING:
    from dage_nb.api import Flow, attach, compare, load
    from dage_nb.flow.problems import FlowError
    from dage_nb.jupyter.replay_cells import begin_replay, end_replay
    from dage_nb.launch.run import NodeResult, Run, RunFailed

__all__ = [
    "Flow",
    "FlowError",
    "NodeResult",
    "Run",
    "RunFailed",
    "attach",
    "begin_replay",
    "compare",
    "end_replay",
    "load",
]

# Imported on first use, so that the command starts fast.
_HOMES = {
    "Flow": "api",
    "attach": "api",
    "compare": "api",
    "load": "api",
    "FlowError": "flow.problems",
    "begin_replay": "jupyter.replay_cells",
    "end_replay": "jupyter.replay_cells",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'dage_nb' has no attribute {name!r}")
    return getattr(import_module(f"dage_nb.{_HOMES.get(name, 'launch.run')}"), name)


def load_ipython_extension(shell: Any) -> None:
    from dage_nb.jupyter.magics import load

    load(shell)


def unload_ipython_extension(shell: Any) -> None:
    from dage_nb.jupyter.magics import unload

    unload(shell)


def __dir__() -> list[str]:
    return __all__
