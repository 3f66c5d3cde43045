"""A sub-flow with `worktree: true`, and the resolution of a conflict."""

import pytest
from support.obedient import obeying

STRIP = r"sed -i '/^[<=>|]\{7\}/d' log"


@pytest.fixture
def repo(project):
    """Its agents obey. A resolution runs $OUTSIDE/resolve."""
    obeying(project).init_git(log="start\n", **{"check.sh": "! test -e bad\n"})
    script = project.outside / "agent.sh"
    resolve = '[[ $DAGE_NODE = _resolve_* ]] && { . "$OUTSIDE/resolve"; exit; }\n'
    script.write_text(script.read_text().replace("[[ $DAGE", f"{resolve}[[ $DAGE", 1))
    (project.outside / "resolve").write_text(STRIP)
    return project


def queue(*commands, check="bash check.sh", edit=(), settings=(), **keys):
    nodes = {
        "edit": {"prompt": "do: ${vars.command}", **dict(edit)},
        "check": {"role": "gate", "deps": ["edit"], "cmd": check, "autofix": False},
    }
    each = {
        "over": list(commands),
        "def": {"vars": {"command": None}, "nodes": nodes},
        "with": {"command": "${item}"},
        "worktree": True,
        "tolerate": len(commands),
    }
    return {**dict(settings), "nodes": {"each": each | keys}}


def rivals(*, gate=True, **settings):
    nodes = {
        "a": {"prompt": "do: echo from-a >> log; both a b"},
        "b": {"prompt": "do: echo from-b >> log; both b a"},
    }
    if gate:
        nodes["check"] = {"role": "gate", "deps": ["a", "b"], "cmd": "grep -c from log"}
    return {**settings, "nodes": nodes}


def failure_in(run, *names):
    (reason,) = [run[name].reason for name in names if run[name].status == "failed"]
    return reason


def test_only_an_item_that_passes_lands_and_as_one_change_that_can_be_undone(repo):
    run = repo.run(queue("touch bad other", "touch good", "touch bad; echo > check.sh"))
    assert repo.git("status", "--porcelain") == "?? good"
    assert "which defines the check" in run["each[2]"].reason
    assert run.undo() == ["each[1]"]
    assert repo.git("status", "--porcelain") == ""


def test_items_that_pass_alone_and_fail_together_do_not_both_land(repo):
    run = repo.run(queue("touch x; both x y", "touch y; both y x", check="! ls x y"))
    assert "it passed alone, but not with" in failure_in(run, "each[0]", "each[1]")
    assert repo.git("status", "--porcelain") in ("?? x", "?? y")


def test_items_that_conflict_are_resolved_checked_and_committed_with_one_slot(repo):
    commands = [f"echo line-{name} >> log" for name in "abc"]
    flow = queue(*commands, settings={"auto_commit": True, "concurrency": 1})
    run = repo.run(flow)
    assert sorted(repo.read("log").split()) == ["line-a", "line-b", "line-c", "start"]
    assert repo.git("rev-list", "--count", "HEAD") == "4"
    assert repo.git("status", "--porcelain") + repo.git("branch", "--list", "dage-*") == ""
    repo.asked()
    assert repo.run(flow, resume=True).ok
    assert repo.asked() == []
    assert run.warnings == []


def test_a_resumed_item_keeps_its_agents_work(repo):
    flow = queue("touch new", check='test -e "$OUTSIDE/mended"', tolerate=0)
    assert not repo.run(flow).ok
    (repo.outside / "mended").touch()
    assert repo.run(flow, resume=True).ok
    assert repo.asked() == ["each[0]/edit"]
    assert repo.git("status", "--porcelain") == "?? new"


def test_a_resumed_item_is_not_asked_again_for_what_has_landed_since(repo):
    check = 'grep -q quick log || test -e "$OUTSIDE/mended"'
    commands = ("echo quick >> log; both quick slow", "echo slow >> log; both slow quick")
    flow = queue(*commands, check=check, tolerate=1)
    assert repo.run(flow)["each[1]"].status == "failed"
    repo.asked()
    (repo.outside / "mended").touch()
    assert repo.run(flow, resume=True)["each[1]"].status == "success"
    assert repo.asked() == ["_resolve_each[1]"]
    assert repo.read("log") == "start\nquick\nslow\n"


def test_a_cached_item_is_kept_and_an_edited_one_replaces_its_work(repo):
    repo.run(queue("echo one >> log", cache=True))
    assert repo.run(queue("echo one >> log", cache=True))["each[0]"].reused
    repo.run(queue("echo one >> log", cache=True, edit={"prompt": "do: echo two >> log"}))
    assert repo.read("log") == "start\ntwo\n"


def test_a_gate_runs_again_for_an_agent_that_ended_after_it(repo):
    nodes = {
        "check": {"role": "gate", "cmd": "bash check.sh; signal checked", "autofix": False},
        "late": {"prompt": "do: await checked; touch bad"},
    }
    run = repo.run({"nodes": {"task": {"def": {"nodes": nodes}, "worktree": True}}})
    assert '"task/check" now fails' in run["task"].reason
    assert not (repo.root / "bad").exists()


def test_a_resolver_is_told_both_tasks(repo):
    assert repo.run(rivals())["check"].output == "2"
    (resolver,) = [name for name in repo.asked() if name.startswith("_resolve_")]
    assert "echo from-a" in repo.prompt(resolver)
    assert "echo from-b" in repo.prompt(resolver)


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("sed -i '/^[<>|]/d' log", "left markers in log"),
        (f"cp log log.orig; {STRIP}", "left markers in log.orig"),
        ("exit 1", "the resolution failed"),
    ],
)
def test_a_bad_resolution_lands_nothing(repo, script, said):
    (repo.outside / "resolve").write_text(script)
    assert said in failure_in(repo.run(rivals()), "a", "b")
    assert repo.read("log") in ("start\nfrom-a\n", "start\nfrom-b\n")
    assert len(repo.asked()) == 3


@pytest.mark.parametrize("flow", [rivals(gate=False), rivals(autofix=False)])
def test_no_resolution_without_a_gate_or_against_the_flows_wish(repo, flow):
    assert "conflict with others in log. Its work" in failure_in(repo.run(flow), "a", "b")
    assert len(repo.asked()) == 2


def test_no_agent_resolves_a_conflict_with_the_users_own_edit(repo):
    flow = rivals()
    flow["nodes"]["b"] = {"cmd": "await a; echo mine >> log; signal b"}
    assert "conflict" in repo.run(flow)["a"].reason
    assert repo.read("log") == "start\nmine\n"
    assert repo.asked() == ["a"]


@pytest.mark.parametrize(
    ("attribute", "lines"),
    [("merge=union", ["from-a", "from-b", "start"]), ("merge=named", ["log"]), ("-merge", None)],
)
def test_the_users_merge_attributes_are_honoured(repo, attribute, lines):
    repo.write(".gitattributes", f"log {attribute}\n")
    repo.git("config", "merge.named.driver", "echo %P > %A")
    run = repo.run(rivals(gate=not lines))
    assert (sorted(repo.read("log").split()) if run.ok else None) == lines
    assert len(repo.asked()) == 2
