"""Ends the command's process, also when a Python node has left a thread busy."""

import os
import sys
import threading
from typing import NoReturn

_GRACE_SECONDS = 2.0


def leave(status: int) -> NoReturn:
    """Python waits for every thread that is no daemon. That is right only if all went well."""
    pools = sys.modules.get("dage_nb.nodes.python.pools")  # only a run has imported it
    if pools and (status or pools.ANY_STOPPED.is_set()):
        timer = threading.Timer(_GRACE_SECONDS, _leave_busy_threads, [status])
        timer.daemon = True
        timer.start()
    sys.exit(status)


def _leave_busy_threads(status: int) -> None:
    main = threading.main_thread()
    if any(not thread.daemon and thread is not main for thread in threading.enumerate()):
        os._exit(status)  # the watchdog ends their processes
