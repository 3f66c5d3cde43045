"""`fixtures/cache-v1` is a run that the first release stored, with the files before and after it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from dage_nb.flow.problems import FlowError
from dage_nb.store.runs import find_run
from dage_nb.store.setup import read_setup

FIXTURE = Path(__file__).parents[1] / "fixtures/cache-v1"
STORED = next((FIXTURE / "state/runs").iterdir())


def run_program(project):
    done = subprocess.run(
        [sys.executable, "program.py"], cwd=project.root, capture_output=True, check=True
    )
    return json.loads(done.stdout)


def as_released(project):
    for part, target in (("before", "."), ("written", "."), ("state", ".dage")):
        shutil.copytree(FIXTURE / part, project.root / target, dirs_exist_ok=True)


def test_what_the_first_release_cached_is_reused(project):
    as_released(project)
    # `rows` was stored with a variable that it never reads. The second run has the first's records.
    # What an agent that changed no file had read is not on record, so that is asked once more.
    first, second = (run_program(project)["nodes"] for _ in range(2))
    reused = {name for name, node in first.items() if node["reused"]}
    assert reused == {"write", "edit", "sizes", "sizes[0]", "sizes[1]", "build"}
    assert {name for name, node in second.items() if not node["reused"]} == {"check"}
    assert project.read("story.txt") == "a story\nedited\n"


def test_a_setup_without_a_version_is_version_1():
    assert "version" not in json.loads((STORED / "setup.json").read_text())
    assert read_setup(STORED).variables == {"audience": "newcomers", "times": 2}


def test_a_setup_states_its_version_and_a_later_one_is_refused(project):
    project.run("nodes: {a: {cmd: 'true'}}")
    path = find_run(project.root) / "setup.json"
    assert json.loads(path.read_text())["version"] == 1
    path.write_text(json.dumps({"version": 2, "flow": "of another shape"}))
    with pytest.raises(FlowError, match=r"version 2.*up to version 1\. Upgrade"):
        read_setup(path.parent)
