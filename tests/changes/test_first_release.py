"""State as the first release wrote it, made here with the git commands that it used."""

import asyncio
import json
import shutil

import pytest

from dage_nb.changes.workspace import Workspace

AGENT = "nodes: {a: {prompt: go, worktree: true}}"


@pytest.mark.parametrize("was_killed", [True, False])
def test_its_worktree_is_used_again_and_a_killed_runs_work_is_kept(project, was_killed):
    folder = project.init_git().root / ".dage/worktrees/dage-a"
    project.git("worktree", "add", "-q", "--detach", folder)
    shutil.copy2(project.root / ".git/worktrees/dage-a/index", f"{folder}.index")
    start = ["a", project.git("rev-parse", "HEAD"), project.git("write-tree"), [], []]
    folder.with_suffix(".claim").write_text(json.dumps(start) if was_killed else "")
    (folder / "half").write_text("work\n")
    project.agent("test ! -e half && echo more >> README")
    assert project.run(AGENT).ok and project.git("status", "--porcelain") == "M README"
    assert len(project.git("worktree", "list").splitlines()) == 2
    if was_killed:
        assert project.git("show", "--name-only", "--format=", "dage-a") == "half"
    else:
        assert project.git("branch") == "* main"


@pytest.mark.parametrize("kind", ["git", "private"])
def test_its_snapshots_can_still_be_written_out(project, kind):
    tree = project.init_git(file="old\n").git("write-tree")
    if kind == "private":
        (project.root / ".dage").mkdir()
        (project.root / ".git").rename(project.root / ".dage/snapshots")
    names = asyncio.run(Workspace(project.root).export(f"{kind}:{tree}", project.outside / "out"))
    assert names == ["file"] and (project.outside / "out/file").read_text() == "old\n"


def test_a_result_with_nothing_but_a_patch_is_committed(project):
    project.init_git().write("README", "one\ntwo\nthree\nagent\n")
    patch = f"{project.git('diff', '--full-index')}\n".encode()
    assert asyncio.run(Workspace(project.root).commit([patch], "verified")).id
    assert project.git("status", "--porcelain") == ""
