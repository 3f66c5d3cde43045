import gc
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

DAGE = str(Path(sys.executable).with_name("dage"))
# As installed: with cached bytecode.
ENV = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


def command(argv, folder):
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    return lambda: subprocess.run(argv, cwd=folder, env=ENV, check=True, **quiet)


def medians(*works, rounds=5):
    """Seconds for each. They take turns, so that a busy moment slows all alike."""
    times = [[] for _ in works]
    for _ in range(rounds):
        for work, taken in zip(works, times, strict=True):
            gc.collect()  # or one side's garbage would be collected in the other's time
            start = time.perf_counter()
            work()
            taken.append(time.perf_counter() - start)
    return [statistics.median(taken) for taken in times]


def ratio(ours, theirs, rounds=5):
    one, other = medians(ours, theirs, rounds=rounds)
    return one / other
