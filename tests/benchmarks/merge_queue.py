"""The cost of an item of a merge queue, with 40 items beside 10."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from benchmarks.timing import DAGE, ENV, medians

TASK = {
    "edit": {"prompt": "${vars.name}"},
    "check": {"role": "gate", "deps": ["edit"], "cmd": "test -e file-${vars.name}"},
}
AGENT = 'name=$(head -n 1); touch "file-$name"; echo "$name" >> CHANGELOG'


def night(items):
    """Each item adds a file and a line of one changelog, in a repository of 200 files."""

    def run():
        with tempfile.TemporaryDirectory() as folder:
            root, flow, agent = (Path(folder, name) for name in ("work", "flow.json", "agent"))
            root.mkdir()
            for number in range(200):
                (root / f"module{number}.py").write_text(f"value = {number}\n")
            (root / "CHANGELOG").touch()
            (root / ".gitattributes").write_text("CHANGELOG merge=union\n")
            agent.write_text(AGENT)
            each = {"over": list(range(items)), "def": {"nodes": TASK}, "worktree": True}
            flow.write_text(json.dumps({"nodes": {"each": each | {"with": {"name": "${item}"}}}}))
            identity = ("-c", "user.name=B", "-c", "user.email=b@example.com")
            for argv in (
                ["git", "init"],
                ["git", "add", "-A"],
                ["git", *identity, "commit", "-m", "start"],
                [DAGE, "run", flow, "--agent", f"command:bash {agent}"],
            ):
                env = ENV | {"XDG_STATE_HOME": os.path.join(folder, ".state")}
                subprocess.run(argv, cwd=root, env=env, check=True, capture_output=True)
            assert len((root / "CHANGELOG").read_text().split()) == items

    return run


def measure():
    many, few = medians(night(40), night(10), rounds=3)
    return {
        "cost of an item, 40 / 10": (many / 40) / (few / 10),
        "seconds for an item, of 40": many / 40,
    }
