"""`--branch`: a run in a copy of HEAD."""

import pytest
from support.obedient import obeying

import dage_nb
from dage_nb import FlowError


@pytest.fixture
def repo(project):
    return obeying(project).init_git(README="one\n", **{".gitignore": "data/\n"})


def flow(check="test -e app", **more):
    build = {"prompt": "do: cat README > app"}
    gate = {"role": "gate", "deps": ["build"], "cmd": check, "autofix": False}
    return {"description": "Make the app", "nodes": {"build": build, "check": gate, **more}}


def branches(repo):
    return repo.git("branch", "--format=%(refname:short)").split()


def test_the_branch_gets_verified_work_from_head_and_the_checkout_nothing(repo):
    repo.write("README", "my draft\n")
    repo.write("data/rows", "ignored\n")
    repo.write(".git/hooks/commit-msg", '#!/bin/sh\necho hooked >> "$1"\n')
    (repo.root / ".git/hooks/commit-msg").chmod(0o755)
    later = {"deps": ["check"], "prompt": "do: touch unchecked"}
    body = {"deps": ["later"], "cmd": "cat", "input": "${run.report}"}
    run = repo.run(flow("test -e app -a -e data/rows", later=later, body=body), branch="me/night")
    assert repo.git("diff", "--name-only", "main", "me/night") == "app"
    assert repo.git("show", "me/night:app") == "one"
    assert "hooked" in repo.git("log", "-1", "--format=%B", "me/night")
    assert repo.git("status", "--porcelain", "--branch") == "## main\n M README"
    assert "no gate stands behind the work in unchecked" in run.warnings[0]
    assert "+one" in dage_nb.attach().diff()
    for part in ("Make the app", "do: cat README > app", "`check`, passed: `test -e app", "+one"):
        assert part in run.output
    assert "running" not in run.output


def test_nothing_is_committed_until_all_gates_pass_and_a_resume_pays_for_nothing(repo):
    source = flow(late={"role": "gate", "deps": ["check"], "cmd": 'test -e "$OUTSIDE/mended"'})
    source["autofix"] = False
    assert not repo.run(source, branch="night").ok
    assert repo.run(source, "check", branch="night", resume=True).ok
    assert branches(repo) == ["main"]
    (repo.outside / "mended").touch()
    assert repo.run(source, branch="night", resume=True).ok
    assert repo.asked() == ["build"]
    assert repo.git("show", "night:app") == "one"
    with pytest.raises(FlowError, match="commits that this run would lack"):
        repo.run(source, branch="night")
    repo.dage("clean", "--keep", "0")
    assert list(repo.home.glob(".local/state/dage-nb/copies/*/branch.*")) == []


def test_a_branch_that_the_user_took_meanwhile_is_not_overwritten(repo):
    mine = f"git -C {repo.root} -c user.name=Me -c user.email=me@example.com"
    take = f"{mine} switch -qc night && {mine} commit -qm mine --allow-empty"
    run = repo.run(flow(user={"cmd": take}), branch="night")
    assert run.status == "failed"
    assert repo.git("log", "-1", "--format=%s", "night") == "mine"


def test_python_imports_the_branchs_code_and_not_the_checkouts(repo, monkeypatch):
    repo.write("src/lib.py", "WHOSE = 'head'\n")
    repo.git("add", "src")
    repo.git("commit", "-qm", "lib")
    repo.write("src/lib.py", "WHOSE = 'draft'\n")
    monkeypatch.setenv("PYTHONPATH", str(repo.root / "src"))
    run = repo.run(flow("python -B -c 'import lib; print(lib.WHOSE)'"), branch="night")
    assert run["check"].output == "head"


@pytest.mark.parametrize(
    ("source", "name", "said"),
    [
        (flow(), "main", "it is checked out"),
        (flow(), "main/sub", "beside the branch main"),
        (flow(), "a..b", "no branch of that name"),
        (flow(), "--force", "no branch of that name"),
        (flow(), "", "no branch of that name"),
        ({"nodes": {"a": {"prompt": "Hi"}}}, "night", "Add a gate"),
        (flow(here={"code": "1"}), "night", "Add --detach"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_runs(repo, source, name, said):
    with pytest.raises(FlowError, match=said):
        repo.run(source, branch=name)
    assert repo.asked() == []


def test_a_failed_agents_branch_is_in_the_users_repository(repo):
    run = repo.run(flow(other={"prompt": "do: echo half > work; exit 1"}), branch="night")
    assert "branch dage-other" in run["other"].reason
    assert repo.git("show", "dage-other:work") == "half"
