"""A gate's commit respects the user's branch, hooks and signing, or the gate fails."""

import subprocess

import pytest
from support.obedient import flow_of, obeying
from support.programs import require


@pytest.fixture(autouse=True)
def repository(project):
    obeying(project, in_git=True)
    project.git("config", "user.name", "Test")
    project.git("config", "user.email", "test@example.com")


def committed(work="echo 'breakpoint()' > app.py", check="true", **settings):
    return flow_of(
        {"auto_commit": True, "autofix": False, **settings},
        build={"prompt": f"do: {work}"},
        check={"role": "gate", "deps": "build", "cmd": check},
    )


def hook(project, name, script, folder=".git/hooks"):
    project.write(f"{folder}/{name}", f"#!/bin/sh\n{script}\n")
    (project.root / folder / name).chmod(0o755)


def subjects(project):
    return project.git("log", "--all", "--format=%s").splitlines()


NO_BREAKPOINT = (
    "git diff --cached | grep -q breakpoint || exit 0; echo 'mend: echo ok > app.py'; exit 1"
)


def test_a_commit_goes_only_to_the_branch_that_the_run_began_on(project):
    project.git("checkout", "-qb", "feature")
    run = committed(check="git checkout -q main").run()
    assert "began on feature" in run["check"].reason
    assert subjects(project) == ["start"]
    project.git("checkout", "-q", "feature")
    assert committed().run(resume=True).ok
    assert project.git("log", "--format=%s", "main") == "start"
    assert project.git("show", "feature:app.py") == "breakpoint()"


@pytest.mark.parametrize("name", ["pre-commit", "commit-msg"])
def test_a_hooks_refusal_fails_the_gate_and_costs_no_work(project, name):
    hook(project, name, NO_BREAKPOINT)
    assert f"your {name} hook refused" in committed().run()["check"].reason
    assert (subjects(project), project.git("status", "--short")) == (["start"], "?? app.py")


def test_a_refusal_is_repaired(project):
    hook(project, "pre-commit", NO_BREAKPOINT)
    assert committed(autofix=True).run().ok
    assert project.git("show", "HEAD:app.py") == "ok"


def test_hooks_see_only_the_commit_and_may_edit_its_message(project):
    project.git("config", "core.hooksPath", "hooks")
    hook(project, "pre-commit", 'git diff --cached --name-only > "$OUTSIDE/seen"', "hooks")
    hook(project, "commit-msg", 'printf "\\nChange-Id: 7\\n" >> "$1"', "hooks")
    project.write("a.txt", "staged\n")
    project.git("add", "a.txt")
    assert committed().run().ok
    assert (project.outside / "seen").read_text() == "app.py\n"
    assert project.git("log", "-1", "--format=%b") == "Change-Id: 7"
    assert project.git("diff", "--cached", "--name-only") == "a.txt"


@pytest.mark.parametrize("ending", ["git add app.py", "exit 1"])
@pytest.mark.parametrize(
    ("check", "passes"), [("true", True), ("grep -q breakpoint app.py", False)]
)
def test_what_a_hook_reformats_is_checked_before_it_is_committed(project, ending, check, passes):
    hook(project, "pre-commit", f"grep -q tidy app.py && exit; echo tidy > app.py; {ending}")
    assert committed(check=check).run().ok == passes
    assert project.git("status", "--short") == ("" if passes else "?? app.py")


def test_an_agent_cannot_get_past_a_hook_by_editing_it(project):
    project.git("config", "core.hooksPath", "hooks")
    hook(project, "pre-commit", "exit 1", "hooks")
    project.git("add", "hooks")
    project.git("commit", "-qnm", "hooks")
    assert "hooks/pre-commit" in committed("echo true > hooks/pre-commit").run()["check"].reason


def test_it_is_signed_if_git_is_set_to_and_fails_if_that_cannot_be(project):
    require("ssh-keygen")
    key = project.outside / "key"
    for name, value in {
        "commit.gpgSign": "true",
        "gpg.format": "ssh",
        "user.signingKey": key,
    }.items():
        project.git("config", name, value)
    assert "no commit" in committed().run()["check"].reason
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    assert committed().run(resume=True).ok
    assert "BEGIN SSH SIGNATURE" in project.git("cat-file", "commit", "HEAD")


def test_a_commit_that_would_lack_part_of_the_work_is_not_made(project):
    project.write("a.txt", "mine\n")
    run = committed("touch new; sed -i s/mine/ours/ a.txt").run()
    assert "a.txt" in run["check"].reason
    assert subjects(project) == ["start"]


def test_a_push_that_fails_fails_the_gate_and_resume_tries_it_again(project):
    remote = project.outside / "remote.git"
    project.git("remote", "add", "origin", remote)
    project.git("config", "push.default", "current")
    flow = committed(auto_commit={"push": True})
    assert "git push" in flow.run()["check"].reason
    project.git("init", "-q", "--bare", remote)
    assert flow.run(resume=True).ok
    assert project.git("rev-parse", "origin/main") == project.git("rev-parse", "HEAD")


def test_nothing_is_committed_once_an_earlier_gate_has_been_broken(project):
    flow = committed("touch app", "! test -e broken")
    command = "echo 'mend: touch tidy broken'; test -e tidy"
    flow.add("lint", role="gate", deps="check", cmd=command, autofix=True)
    assert not flow.run().ok
    assert subjects(project) == ["feat(check): build verified", "start"]
