"""Memory under a flood of output, and how time and memory grow with a flow's size."""

import subprocess
import sys
import tempfile
import time

from benchmarks.commands import write_flow
from benchmarks.timing import DAGE, ENV

# From a small parent, since a child's peak counts the memory that it was forked with.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3))
"""


def cost(verb, nodes):
    """Seconds, and the peak in MB."""
    with tempfile.TemporaryDirectory() as folder:
        write_flow(folder, nodes)
        start = time.perf_counter()
        peak = subprocess.check_output(
            [sys.executable, "-c", PEAK, DAGE, verb, "flow.yaml"], cwd=folder, env=ENV
        )
        return time.perf_counter() - start, float(peak)


def chain(count):
    """Each node also reads the one before its dependency."""
    links = {
        f"n{i}": (f"echo ${{nodes.n{max(i - 2, 0)}.status}}", [f"n{i - 1}"])
        for i in range(1, count)
    }
    return {"n0": ("true", []), **links}


def measure():
    quiet = cost("run", {"a": ("true", [])})[1]
    flood = cost("run", {"a": ("yes a line of output | head -c 200000000", [])})[1]
    (short_time, short_peak), (long_time, long_peak) = (
        cost("validate", chain(n)) for n in (5000, 50_000)
    )
    return {
        "peak MB while a node prints 200 MB": flood,
        "the same / a node that prints nothing": flood / quiet,
        "validate, time a node at 50,000 / at 5,000": long_time / short_time / 10,
        "validate, memory a node at 50,000 / at 5,000": long_peak / short_peak / 10,
    }
