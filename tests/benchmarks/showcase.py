"""The showcase's wall time beside its critical path, with scripted agents that sleep.

The path is made of bare work: each agent's sleep, and each command as timed on its own. So
worktrees, merges, commits and waiting for a gate all count against us.
"""

import os
import sys
import tempfile
import tomllib
from functools import cache
from pathlib import Path
from subprocess import DEVNULL, run

from benchmarks.timing import medians
from support.examples import copy_examples, execute

from dage_nb.engine import events as ev
from dage_nb.store.journal import read_events
from dage_nb.store.runs import find_run


def measure():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        copy_examples(folder)
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        env = {"PATH": path, "HOME": name, "TMPDIR": name, "LANG": "C.UTF-8"}
        execute(folder / "build-a-blog.ipynb", env)
        (site,) = folder.glob("blog-sites/1")
        events = list(read_events(find_run(site, "latest")))
        script = tomllib.loads((folder / "blog/script.toml").read_text())
        nodes = {n.name: n for e in events if isinstance(e, ev.NodesAdded) for n in e.nodes}
        attempts = [event.node for event in events if isinstance(event, ev.NodeStarted)]

        def seconds(*argv, **more):
            options = {"cwd": site, "env": env | more, "stdin": DEVNULL, "stdout": DEVNULL}
            return medians(lambda: run(argv, check=True, **options), rounds=3)[0]

        agent = folder / "blog/scripted_agent.py"
        start_up = seconds(sys.executable, agent, DAGE_NODE="report", SCRIPTED_PACE="0")

        def work(node):
            if node.type == "shell":
                return seconds("bash", "-c", node.source) * attempts.count(node.name)
            return start_up + script[node.name]["seconds"] if node.type == "agent" else 0

        @cache
        def end_of(name):
            repairs = sum(work(node) for node in nodes.values() if node.parent == name)
            return max(map(end_of, nodes[name].deps), default=0) + work(nodes[name]) + repairs

        critical = max(end_of(name) for name, node in nodes.items() if not node.parent)
    wall = events[-1].time - events[0].time
    return {"wall / critical path": wall / critical, "wall, s": wall}
