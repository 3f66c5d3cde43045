"""What the cache costs, for whole `dage run` processes in a small repository."""

import json
import shutil
import subprocess
import tempfile
from itertools import count
from pathlib import Path

from benchmarks.timing import DAGE, command, ratio


def repository(folder):
    for number in range(20):
        Path(folder, f"module{number}.py").write_text(f"NUMBER = {number}\n")
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for step in (["init", "-q"], ["add", "-A"], [*identity, "commit", "-qm", "start"]):
        subprocess.run(["git", *step], cwd=folder, check=True)
    return folder


def mapping(folder, items, **keys):
    """Each call runs the map over the list that `items` gives then."""
    run = command([DAGE, "run", "flow.json"], folder)

    def work():
        node = {"over": list(items()), "code": "item * 2", **keys}
        Path(folder, "flow.json").write_text(json.dumps({"nodes": {"each": node}}))
        run()

    return work


def cached_against_plain():
    """Each round has new items, so that every one is really computed and tracked."""
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        starts = count(0, 100)
        works = [
            mapping(repository(folder), lambda: range(n := next(starts), n + 100), cache=cache)
            for folder, cache in ((one, True), (other, False))
        ]
        return ratio(*works, rounds=7)


def with_stored_runs(folder, runs):
    """Copies one real run of 20 items to make the others, and lets the index take them in."""
    serials = count(1000)
    work = mapping(repository(folder), lambda: [*range(20), next(serials)], cache=True)
    work()
    first = next(Path(folder, ".dage/runs").iterdir())
    for number in range(runs - 1):
        copy = Path(shutil.copytree(first, first.with_name(f"20200101-000000-{number:03}")))
        journal = copy / "journal.jsonl"
        journal.write_text(journal.read_text().replace(first.name, copy.name))
    work()
    return work


def many_runs_against_few():
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        return ratio(with_stored_runs(one, 500), with_stored_runs(other, 50), rounds=9)


def measure():
    return {
        "100 trivial Python items, cached / not": cached_against_plain(),
        "one new item, 500 stored runs / 50": many_runs_against_few(),
    }
