"""What the kernel can tell about its notebook, its front end and the cell that is running."""

import os
import sys
import threading
from functools import cache
from typing import Any

from dage_nb.nodes.python.owner import in_node, ipython


def kernel_shell() -> Any:
    """None outside a kernel, where IPython is not even imported."""
    shell = ipython() if "ipykernel.zmqshell" in sys.modules else None
    return shell if hasattr(shell, "kernel") else None


def shell_of_cell() -> Any:
    """None unless a cell is calling, rather than a node or a thread of the user's."""
    is_cell = threading.current_thread() is threading.main_thread() and not in_node()
    return kernel_shell() if is_cell else None


def cell_of_file(name: str) -> str | None:
    """The cell that the kernel compiled under this file name."""
    shell = kernel_shell()
    numbers = getattr(shell.compile, "_filename_map", {}) if shell else {}  # IPython 7 has none
    number = numbers.get(name)
    return f"cell [{number}]" if number else None


def request(shell: Any) -> dict[str, Any]:
    """The message that started the running cell. Terminal IPython has none."""
    return shell.kernel.get_parent() if hasattr(shell, "kernel") else {}


def is_headless(shell: Any) -> bool:
    """nbclient and papermill allow no input."""
    return not request(shell).get("content", {}).get("allow_stdin", True)


def hears_clicks_while_awaiting(shell: Any) -> bool:
    return hasattr(shell, "kernel") and sys.modules["ipykernel"].version_info >= (7, 4)


def may_click_on_subshell(shell: Any) -> bool:
    """Whether the front end is JupyterLab, and the kernel can hear its clicks on another thread."""
    if not hears_clicks_while_awaiting(shell) or "dage" not in (
        request(shell).get("metadata") or {}
    ):
        return False
    manager = getattr(shell.kernel.shell_channel_thread, "manager", None)
    return hasattr(manager, "_create_subshell")


@cache
def subshell_for_clicks() -> str:
    """Its id. Call it on the kernel's shell channel thread, which owns the subshells."""
    return str(kernel_shell().kernel.shell_channel_thread.manager._create_subshell())


def comm_for_any_page(manager: Any, name: str) -> Any:
    """Makes a comm with a fixed id and no opening message, which a page loaded later can join."""
    if modern := sys.modules.get("comm"):
        create = modern.create_comm
    else:  # ipykernel before 6.19
        create = sys.modules["ipykernel.comm"].Comm
    comm = create(target_name=name, comm_id=name, primary=False)
    manager.register_comm(comm)
    return comm


def cell_label(shell: Any) -> str:
    """The running cell, by the number in its prompt."""
    running = shell.displayhook.exec_result
    return f"cell [{running.execution_count if running else shell.execution_count}]"


def notebook_path(shell: Any) -> str:
    """Where no front end says, a made-up name in the folder that the kernel started in."""
    told = shell.user_ns.get("__vsc_ipynb_file__") or shell.user_ns.get("__session__")
    path = told or (hasattr(shell, "kernel") and _named_by_launcher()) or "notebook"
    if not os.path.isabs(path):
        path = os.path.join(shell.starting_dir, os.path.basename(path))
    return os.path.realpath(path)


@cache
def _named_by_launcher() -> str | None:
    """`jupyter execute`, nbconvert and papermill have it on their command line."""
    import psutil

    try:
        words = psutil.Process(os.getppid()).cmdline()
    except psutil.Error:
        return None
    return next(
        (w for w in words if w.endswith(".ipynb") and os.path.isfile(os.path.basename(w))), None
    )
