"""Runs the benchmarks that are named, or all, and prints their figures."""

import sys
from importlib import import_module

NAMES = (
    "commands",
    "python_nodes",
    "model_calls",
    "footprint",
    "worktrees",
    "changes",
    "merge_queue",
    "confinement",
    "reuse",
    "search_statistics",
    "search_cost",
    "cluster",
    "dashboard",
    "cells",
    "showcase",
)

if __name__ == "__main__":
    for name in sys.argv[1:] or NAMES:
        for label, figure in import_module(f"benchmarks.{name}").measure().items():
            print(f"{name:<13} {label:<48} {figure:>9.3f}", flush=True)
