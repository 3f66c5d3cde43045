import shutil
import subprocess
from pathlib import Path

import pytest
from support.obedient import LINES, agent, flow_of, obeying, repaired_by
from support.sharing import contents

from dage_nb import FlowError

THREE = {
    "first": agent("sed -i 's/line 1$/first/' a.txt; echo wrong > answer"),
    "check": repaired_by("echo 42 > answer", "grep -q 42 answer", deps=["first"]),
    "last": agent("sed -i 's/line 9/last/' a.txt; chmod +x a.txt", deps=["check"]),
}


@pytest.fixture(params=[True, False], ids=["repository", "plain folder"])
def site(request, project):
    return obeying(project, request.param)


def test_undo_takes_along_just_the_later_changes_to_the_same_lines(site):
    run = flow_of(**THREE).run()
    site.write("a.txt", site.read("a.txt").replace("line 5", "mine"))
    assert run.undo("first") == ["first", "_autofix_check"]
    assert contents(site.root) == {
        "a.txt": LINES.replace("line 5", "mine").replace("line 9", "last").encode()
    }


def test_an_undone_result_is_not_reused_until_it_is_applied(site):
    flow = flow_of(**THREE)
    run = flow.run()
    after = contents(site.root)
    assert run.undo() == ["first", "_autofix_check", "last"] and run.undo() == []
    assert (
        contents(site.root) == {"a.txt": LINES.encode()}
        and not (site.root / "a.txt").stat().st_mode & 0o100
    )
    assert flow.dry_run()["first"]
    assert run.apply() == ["first", "_autofix_check", "last"] and run.apply() == []
    assert contents(site.root) == after and site.asked() and flow.run().ok and not site.asked()


def test_a_run_that_reused_its_work_undoes_that_with_its_repair(site):
    run = [flow_of(**THREE).run() for _ in range(2)][-1]
    assert run["first"].reused and "+42" in run.diff() and "wrong" not in run.diff()
    run.undo()
    assert contents(site.root) == {"a.txt": LINES.encode()}


def test_the_users_edit_of_the_same_lines_stops_all_of_an_undo(site):
    run = flow_of(**THREE).run()
    site.write("a.txt", site.read("a.txt").replace("last", "mine"))
    before = contents(site.root)
    assert "a.txt: the same lines" in site.dage("undo", code=1).stderr
    with pytest.raises(FlowError, match="no file was changed"):
        run.undo("last")
    assert contents(site.root) == before


def test_undo_leaves_history_and_the_index_alone(project):
    obeying(project, in_git=True)
    flow_of({"auto_commit": True}, **THREE).run()
    head = project.git("rev-parse", "HEAD")
    assert "Took back the changes of first" in project.dage("undo", "first").stdout
    assert project.git("rev-parse", "HEAD") == head and not project.git("diff", "--cached")
    assert "-first" in project.git("diff")


def test_the_diff_is_one_patch_that_git_applies(site):
    binary = agent(r"printf '\0\1' > b.bin; printf 'caf\xe9\r\n' > latin.txt")
    flow_of(**THREE, binary={**binary, "deps": ["last"]}).run()
    copy = site.outside / "copy"
    copy.mkdir()
    (copy / "a.txt").write_text(LINES)
    pipe = f"python -m dage_nb diff | git -C {copy} apply"
    subprocess.run(pipe, shell=True, check=True)
    assert contents(copy) == contents(site.root)
    assert site.dage("diff", "first", "check").stdout.count("diff --git") == 2


def test_git_applies_the_diff_of_a_workspace_in_a_subfolder(project, monkeypatch):
    obeying(project, in_git=True)
    Path("part").mkdir()
    monkeypatch.chdir("part")
    run = flow_of(a=agent("echo new > b.txt")).run()
    run.undo()
    subprocess.run(["git", "apply"], input=run.diff(), text=True, check=True)
    assert Path("b.txt").read_text() == "new\n"


def test_a_diff_hides_secrets(site, monkeypatch):
    monkeypatch.setenv("API_KEY", "hunter2-hunter2")
    run = flow_of(a=agent("echo $API_KEY > key")).run()
    assert "+[redacted:API_KEY]" in run.diff()
    run.undo()
    run.apply()
    assert site.read("key") == "hunter2-hunter2\n"


def test_work_that_was_never_merged_is_shown_and_applied_by_name(project):
    obeying(project, in_git=True)
    run = flow_of(a=agent("echo half > b.txt; exit 1", worktree=True)).run()
    assert not run.diff() and "+half" in run.diff("a") and run.apply() == []
    assert run.apply("a") == ["a"] and project.read("b.txt") == "half\n"


def test_a_map_and_a_race_are_undone_as_a_whole(project):
    obeying(project, in_git=True)
    run = flow_of(
        each=agent("echo ${item} > ${item}.txt", over=["x", "y"]),
        race={
            "branches": [agent("echo won >> a.txt"), agent("echo lost >> a.txt; exit 1")],
            "pick": "first",
        },
    ).run()
    assert run.undo("each[0]") == ["each[0]"] and run.undo("race") == ["race"]
    assert contents(project.root) == {"a.txt": LINES.encode(), "y.txt": b"y\n"}


def test_a_node_that_the_last_run_left_out_is_found_in_an_earlier_one(site):
    flow = flow_of(a=agent("echo a > a"), b=agent("echo b > b"))
    flow.run("a"), flow.run("b")
    site.dage("undo", "a")
    assert set(contents(site.root)) == {"a.txt", "b"}
    assert 'Did you mean "b"' in site.dage("undo", "bb", code=2).stderr


def test_a_reference_gives_the_patch_also_of_reused_work(site):
    for rubric in ("One", "Two"):
        flow = flow_of(each=agent("echo ${item} >> ${item}.txt", over=["x"]))
        assert flow.add("review", role="context", prompt=rubric + " ${nodes.each.diff}").run().ok
        assert "+++ b/x.txt\n@@ -0,0 +1 @@\n+x" in site.prompt("review")


def test_a_node_whose_name_ends_in_diff_keeps_its_output(project):
    run = flow_of(
        **{"a.diff": {"cmd": "echo one"}, "b": {"cmd": "echo ${nodes.a.diff.output}"}}
    ).run()
    assert run.output == "one"


def test_a_run_of_the_first_release_has_a_diff_and_says_how_to_undo_it(project):
    fixture = Path(__file__).parents[1] / "fixtures/cache-v1"
    shutil.copytree(fixture / "state", project.root / ".dage")
    assert "+a draft" in project.dage("diff", "write").stdout
    assert "| git apply --reverse" in project.dage("undo", code=2).stderr


def test_a_failed_turns_work_is_its_nodes_to_read_apply_and_undo(project):
    obeying(project, in_git=True)
    node = agent("echo 1 > f", follow_ups=["do: echo 2 >> f; exit 1"], worktree=True)
    run = flow_of(build=node).run()
    assert "+2" in run.diff("build")
    run.apply("build")
    assert project.read("f") == "1\n2\n"
    run.undo("build")
    assert not project.git("status", "--porcelain")


def test_a_file_that_is_gone_is_not_called_edited(site):
    flow_of(**THREE).run()
    (site.root / "a.txt").unlink()
    said = site.dage("undo", code=1).stderr
    assert "a.txt: moved or deleted since" in said and "same lines" not in said
