"""Ends the command's process, also when a Python node has left a thread busy."""

import atexit
import os
import sys
import threading
from typing import NoReturn

_GRACE_SECONDS = 2.0


def leave(status: int) -> NoReturn:
    """Python waits for the threads of every pool. That is right only if all went well."""
    pools = sys.modules.get("dage_nb.nodes.python.pools")  # only a run has imported it
    if pools and (status or pools.ANY_STOPPED.is_set()):
        timer = threading.Timer(_GRACE_SECONDS, os._exit, [status])  # the watchdog ends the rest
        timer.daemon = True
        timer.start()
        atexit.register(timer.cancel)  # which runs once the threads have ended
    sys.exit(status)
