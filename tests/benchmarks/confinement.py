"""The processor time that confinement adds to an agent's start, and many secrets to a map."""

import os
import resource
import statistics
import subprocess
import tempfile
from pathlib import Path
from unittest.mock import patch

from benchmarks.timing import DAGE, ENV

import dage_nb

LATER_AGENTS = 20
FOLDERS, FILES_IN_EACH = 200, 10


def processor_seconds():
    """Of this process and its children. Unlike the clock's, they hardly depend on other work."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def medians(*works, rounds):
    times = [[] for _ in works]
    for _ in range(rounds):
        for work, taken in zip(works, times, strict=True):
            start = processor_seconds()
            work()
            taken.append(processor_seconds() - start)
    return [statistics.median(taken) for taken in times]


def make_project(base):
    """A repository of 2,000 files with a `.env`, in a home of 200 entries with a key."""
    home = base / "home"
    root = home / "project"
    for folder in range(FOLDERS):
        (home / f"entry{folder}").mkdir(parents=True)
        (root / f"part{folder}").mkdir(parents=True)
        for file in range(FILES_IN_EACH):
            (root / f"part{folder}/{file}.txt").write_text(f"{folder} {file}\n")
    env = {"PATH": ENV["PATH"], "HOME": str(home), "DAGE_AGENT": "command:true"}
    identity = ("-c", "user.name=A", "-c", "user.email=a@example.com")
    for words in (("init", "-q"), ("add", "-A"), ("commit", "-qm", "start")):
        subprocess.run(["git", *identity, *words], cwd=root, env=env, check=True)
    (home / ".ssh").mkdir()
    for private in (home / ".ssh/id_rsa", root / ".env", root / "answers"):
        private.write_text("A=made-up\n")
    return root, env


def added_ms(root, env, keys, rounds):
    """For the whole command, against the same without confinement."""

    def run(name, keys):
        flow = root.parent / f"{name}.yaml"
        flow.write_text(f"nodes: {{a: {{prompt: Go., {keys}}}}}")
        return lambda: subprocess.run(
            [DAGE, "run", flow], cwd=root, env=env, check=True, capture_output=True
        )

    confined, free = medians(run("on", keys), run("off", "sandbox: false"), rounds=rounds)
    return (confined - free) * 1000


def later_ms(root, env):
    def run(sandbox):
        flow = dage_nb.Flow(concurrency=1, sandbox=sandbox)
        flow.add("a", type="llm", prompt="${item}", over=list(range(LATER_AGENTS)), cache=False)
        return lambda: flow.run(repo_dir=root)

    with patch.dict(os.environ, env | {"DAGE_AGENT": "command:echo done"}, clear=True):
        confined, free = medians(run(True), run(False), rounds=9)
    return (confined - free) * 1000 / LATER_AGENTS


def tokens_ratio(root):
    """The cost of an item that gives a new secret, at 4,000 items against 500."""

    def run(count):
        flow = dage_nb.Flow()
        code = "{'refresh_token': __import__('os').urandom(16).hex() + 'a1'}"
        flow.add("a", code=code, over=list(range(count)))
        return lambda: flow.run(repo_dir=root)

    many, few = medians(run(4000), run(500), rounds=3)
    return (many / 4000) / (few / 500)


def measure():
    with tempfile.TemporaryDirectory() as folder:
        root, env = make_project(Path(folder).resolve())
        return {
            "first agent of a process, ms added": added_ms(root, env, "", rounds=21),
            "the same with hide, ms added": added_ms(root, env, "hide: answers", rounds=21),
            "each later program, ms added": later_ms(root, env),
            "item with a new secret, at 4,000 / at 500": tokens_ratio(root),
        }
