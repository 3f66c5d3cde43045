"""The whole `dage` process beside make, at concurrency 8 with the journal on."""

import sys
import tempfile
from pathlib import Path

from benchmarks.timing import DAGE, command, ratio


def uneven_chains():
    """Each chain has its slow steps in other layers, so waiting for layers would show."""
    return {
        f"c{chain}s{step}": (
            f"sleep {1.5 if (chain + step) % 2 else 0.1}",
            [f"c{chain}s{step - 1}"] * bool(step),
        )
        for chain in range(4)
        for step in range(6)
    }


def trivial(count, chained):
    return {f"n{i}": ("true", [f"n{i - 1}"] * bool(i and chained)) for i in range(count)}


def write_flow(folder, nodes):
    lines = (f"  {n}: {{cmd: '{c}', deps: [{', '.join(d)}]}}\n" for n, (c, d) in nodes.items())
    Path(folder, "flow.yaml").write_text("nodes:\n" + "".join(lines))


def against_make(nodes, rounds):
    with tempfile.TemporaryDirectory() as folder:
        write_flow(folder, nodes)
        rules = "".join(f"{n}: {' '.join(d)}\n\t@{c}\n" for n, (c, d) in nodes.items())
        names = " ".join(nodes)
        Path(folder, "Makefile").write_text(
            f"SHELL=bash\n.PHONY: all {names}\nall: {names}\n{rules}"
        )
        ours = command([DAGE, "run", "flow.yaml"], folder)
        return ratio(ours, command(["make", "-j8"], folder), rounds)


def validation():
    with tempfile.TemporaryDirectory() as folder:
        write_flow(folder, uneven_chains())
        baseline = command([sys.executable, "-c", "import asyncio, yaml"], folder)
        return ratio(command([DAGE, "validate", "flow.yaml"], folder), baseline, rounds=21)


def measure():
    return {
        "validate / import asyncio, yaml": validation(),
        "uneven chains / make": against_make(uneven_chains(), rounds=3),
        "2,000 true, chain / make": against_make(trivial(2000, chained=True), rounds=5),
        "2,000 true, wide / make": against_make(trivial(2000, chained=False), rounds=5),
    }
