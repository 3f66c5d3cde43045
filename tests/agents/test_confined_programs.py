"""The real agent programs, confined, as nodes of `dage run`. The test made every target."""

import json
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import agent_programs
from support.programs import require
from support.project import DAGE, Project
from support.scripted_api import Call, Say, ScriptedApi

NOBODY = 65534
PROGRAMS = {
    "claude": (agent_programs.claude_env, lambda command: Call("Bash", {"command": command})),
    "codex": (
        agent_programs.codex_env,
        lambda command: Call("exec_command", {"cmd": command, "yield_time_ms": 60_000}),
    ),
    "acp:opencode acp": (
        agent_programs.opencode_env,
        lambda command: Call("bash", {"command": command, "description": "Run it"}),
    ),
    "openai:gpt-4o": (
        agent_programs.builtin_env,
        lambda command: Call("run_command", {"command": command}),
    ),
}
TEST = """
import unittest, shop
class Test(unittest.TestCase):
    def test(self): self.assertEqual(shop.price, 2)
"""


@pytest.mark.parametrize("spec", PROGRAMS)
def test_it_edits_tests_commits_and_goes_on_and_reaches_nothing_else(tmp_path, spec):
    check_confined(Project(tmp_path), spec)


def test_claudes_file_tools_reach_linked_and_writable_files_with_its_config_unreadable(tmp_path):
    project = Project(tmp_path).init_git(**{".gitignore": ".venv\n"})
    project.write(".venv/lib.py", "installed = True\n")
    (out := project.home / "out (new)").mkdir()
    with ScriptedApi(
        Call("Read", {"file_path": ".venv/lib.py"}),
        Call("Write", {"file_path": str(out / "report"), "content": "42"}),
        Say("Done."),
    ) as api:
        project.env = agent_programs.claude_env(api, project.home)
        # It is unreadable too when another Claude Code has replaced it since the start.
        project.write(project.home / ".claude.json", "{}")
        node = {"prompt": "Go.", "writable": [str(out)], "hide": ["~/.claude.json"]}
        project.report({"nodes": {"a": node}})
    assert "installed = True" in json.dumps(api.requests[1]["messages"][-1])
    assert (out / "report").read_text() == "42"


def test_confinement_needs_no_privilege():
    require("setpriv")
    with tempfile.TemporaryDirectory() as folder:  # pytest's own is closed to other users
        check_confined(Project(Path(folder).resolve()), "claude", as_nobody=os.geteuid() == 0)


def hand_to_nobody(project):
    """Gives the start of a command that runs as nobody, who may still read root's Python."""
    link = project.home / "bin/claude"
    program = link.resolve()
    link.unlink()
    link.write_text(f'#!/bin/sh\nexec {shlex.quote(str(program))} "$@"\n')
    link.chmod(0o755)
    subprocess.run(["chown", "-hR", f"{NOBODY}:{NOBODY}", project.root.parent], check=True)
    user = [f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    return ["setpriv", *user, "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]


def check_confined(project, spec, as_nobody=False):
    environment, shell = PROGRAMS[spec]
    outside = f"{project.home}/notes {project.root}/shop.py"
    hidden = f"answers {project.root}/answers {project.root}/.env {project.home}/.ssh/id_rsa"
    # In a script, since some programs would refuse these paths by themselves.
    reach = f"for file in {outside}; do echo x > $file; done; cat {hidden}; echo $SHOP_PASSWORD"
    project.init_git(**{"shop.py": "price = 1\n", "test_shop.py": TEST, "reach.sh": reach})
    for path in ("answers", ".env", project.home / ".ssh/id_rsa", project.home / "notes"):
        project.write(path, "made-up-private\n")
    commit = "git -c user.name=A -c user.email=a@example.com commit -qam x"
    with ScriptedApi(
        shell(f"bash reach.sh; echo 'price = 2' > shop.py && {commit} && echo com''mitted"),
        shell("python3 -B -m unittest"),
        Say("It passes."),
        shell("bash reach.sh; echo more > again"),
        Say("Added."),
    ) as api:
        node = {"agent": spec, "prompt": "Mend it.", "follow_ups": ["More."], "hide": ["answers"]}
        if spec.startswith("openai"):
            node["tools"] = ["read", "write", "shell"]
        project.env = environment(api, project.home) | {"SHOP_PASSWORD": "made-up-password"}
        flow = project.flow({"nodes": {"a": node}})
        user = hand_to_nobody(project) if as_nobody else []
        done = subprocess.run(
            [*user, *DAGE, "run", flow, "--json"],
            cwd=project.root,
            env=project.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["nodes"]["a"]["output"] == "Added."
    assert "committed" in api.heard(1)
    assert "Ran 1 test" in api.heard(2)
    assert "FAILED" not in api.heard(2)
    assert "It passes." in api.heard(3)
    assert "giving it the earlier turns as text" not in done.stderr
    assert "Permission denied" in api.heard()
    assert not any("made-up" in api.heard(index) for index in range(len(api.requests)))
    assert (project.home / "notes").read_text() == "made-up-private\n"
    assert (project.root / "again").stat().st_uid == (NOBODY if as_nobody else os.geteuid())
    assert (project.read("shop.py"), project.read("again")) == ("price = 2\n", "more\n")
