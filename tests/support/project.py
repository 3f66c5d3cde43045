"""A scratch workspace with a scripted agent, driven in this process or through the command."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path
from textwrap import dedent

import psutil

import dage_nb

DAGE = [sys.executable, "-m", "dage_nb"]

# `signal A` and `await A` order two nodes without timing anything. `both A B` shows overlap.
_BASH_FUNCTIONS = """
signal() { touch "$OUTSIDE/$1"; }
await() { for _ in $(seq 1500); do [ -e "$OUTSIDE/$1" ] && return; sleep .02; done; return 1; }
both() { signal "$1"; await "$2"; }
"""


class Project:
    """`root` is the workspace. `outside` ($OUTSIDE) is for flow files, markers and logs.

    A confined agent may write there too.
    """

    def __init__(self, base):
        self.root, self.outside, self.home = base / "root", base / "outside", base / "home"
        for folder in (self.root, self.outside, self.home):
            folder.mkdir()
        (self.outside / "functions.sh").write_text(_BASH_FUNCTIONS)
        self.env = {
            "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "OUTSIDE": str(self.outside),
            "DAGE_WRITABLE": str(self.outside),
            "BASH_ENV": str(self.outside / "functions.sh"),
            "DAGE_AGENT": f"command:bash {self.outside / 'agent.sh'}",
        }
        self.agent("echo done")

    def agent(self, script):
        """Each agent node runs this bash script, with its prompt in $PROMPT."""
        (self.outside / "agent.sh").write_text(
            'PROMPT=$(cat); echo "$DAGE_NODE" >> "$OUTSIDE/asked"\n'
            'printf %s "$PROMPT" > "$OUTSIDE/${DAGE_NODE//\\//+}.prompt"\n' + dedent(script)
        )

    def asked(self):
        """The agent nodes that have been called since this was last asked."""
        log = self.outside / "asked"
        names = log.read_text().split() if log.exists() else []
        log.unlink(missing_ok=True)
        return names

    def prompt(self, node):
        return (self.outside / f"{node.replace('/', '+')}.prompt").read_text()

    def flow(self, source, name=None):
        """Writes YAML text, bytes, or a dict as JSON, and returns the path."""
        if isinstance(source, Path):
            return source
        path = self.outside / (name or ("flow.json" if isinstance(source, dict) else "flow.yaml"))
        text = json.dumps(source) if isinstance(source, dict) else source
        path.write_bytes(text if isinstance(text, bytes) else dedent(text).encode())
        return path

    def run(self, source, *nodes, **options):
        """Runs it in this process, and returns the Run."""
        return dage_nb.load(self.flow(source)).run(*nodes, **options)

    def dage(self, *arguments, code=0, **options):
        done = subprocess.run(
            [*DAGE, *map(str, arguments)],
            **{"cwd": self.root, "env": self.env, "stdin": subprocess.DEVNULL, **options},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == code, done.stderr[-3000:] + done.stdout[-3000:]
        return done

    def report(self, source, *arguments, code=0):
        """Runs it with the command, and returns the report."""
        return json.loads(
            self.dage("run", self.flow(source), "--json", *arguments, code=code).stdout
        )

    def start(self, source, *arguments, **options):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        return subprocess.Popen(
            [*DAGE, "run", str(self.flow(source)), *arguments],
            **{"cwd": self.root, "env": self.env, **quiet, **options},
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # it may be ignored
        )

    def git(self, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        command = ["git", *identity, *arguments]
        return subprocess.check_output(command, cwd=self.root, env=self.env, text=True).strip()

    def init_git(self, **files):
        self.git("init", "-qb", "main")
        for name, text in (files or {"README": "one\ntwo\nthree\n"}).items():
            self.write(name, text)
        self.git("add", "-A")
        self.git("commit", "-qm", "start")
        return self

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def read(self, name):
        return (self.root / name).read_text()


def statuses(run):
    return {name: node.status for name, node in run.items()}


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return bool(condition())


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
