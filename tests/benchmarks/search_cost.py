"""The processor time of an attempt, children included, with an agent and a metric that do nothing."""

import contextlib
import itertools
import json
import resource
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import dage_nb
from dage_nb.engine.events import AttemptScored
from dage_nb.launch.run import OBSERVERS

AGENT = "command:sh -c 'read n < x; echo $((n + 1)) > x'"


def processor_time():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def git(root, *arguments):
    identity = ("-c", "user.name=B", "-c", "user.email=b@example.com", "-c", "gc.auto=0")
    subprocess.run(["git", *identity, *arguments], cwd=root, check=True, capture_output=True)


@contextlib.contextmanager
def repository(files):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "repository")
        for number in range(files):
            path = root / f"package{number // 50}" / f"module{number}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"value = {number}\n" * 100)
        (root / "x").write_text("0\n")
        for command in (["init"], ["add", "-A"], ["commit", "-m", "start"]):
            git(root, *command)
        yield root


def attempt_costs(root, attempts):
    marks = []

    def note(run, event):
        if isinstance(event, AttemptScored) and event.status == "kept":
            marks.append(processor_time())

    node = {"prompt": "Raise x.", "search": attempts, "metric": "cat x", "pick": "max"}
    path = root.with_name("flow.json")
    path.write_text(json.dumps({"nodes": {"up": node}}))
    OBSERVERS.append(lambda plan: note)
    try:
        assert dage_nb.load(path).run(repo_dir=root, agent=AGENT).ok
    finally:
        OBSERVERS.pop()
    return [later - earlier for earlier, later in itertools.pairwise(marks)]


def worktree_cost(root, number):
    before = processor_time()
    git(root, "worktree", "add", "--detach", f"../fresh{number}")
    return processor_time() - before


def measure():
    median = statistics.median
    with repository(10_000) as root:
        attempt = median(attempt_costs(root, 12))
        worktree = median(worktree_cost(root, number) for number in range(5))
    with repository(10) as root:
        costs = attempt_costs(root, 510)
    return {
        "attempt in 10,000 files, ms": 1000 * attempt,
        "attempt / git worktree add": attempt / worktree,
        "attempt at 500 / at 50": median(costs[490:]) / median(costs[40:60]),
    }
