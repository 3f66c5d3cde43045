"""What a node finds in its worktree beside the user's files: links, and the work of a setup."""

import pytest

from dage_nb.changes import copies as worktrees

AGENT = "nodes: {a: {prompt: go, worktree: true}}"


def warnings(project, flow):
    return "\n".join(project.run(flow).report()["warnings"])


def test_links_take_globs_work_beside_tracked_files_and_warn_if_they_match_nothing(project):
    project.init_git(**{".gitignore": "node_modules\n*.csv\n", "data/raw/.gitkeep": "", "ui/a": ""})
    for name in ("data/raw/train.csv", "ui/node_modules/lib/node_modules/x", "data/[old].csv"):
        project.write(name, f"{name}\n")
    project.agent("cat data/raw/*.csv ui/node_modules/lib/node_modules/x data/*.csv > seen")
    links = "worktree_links: ['**/node_modules', data/raw, 'data/[old].csv', .vnev]\n"
    for _ in range(2):
        assert warnings(project, links + AGENT).endswith(f'{project.root} matches ".vnev".')
    assert len(project.read("seen").split()) == 3
    assert project.git("status", "--porcelain") == "?? seen"


def test_a_huge_untracked_file_is_left_out_with_a_warning_unless_it_is_linked(project, monkeypatch):
    monkeypatch.setattr(worktrees, "LARGEST_STORED_BYTES", 100)
    project.init_git(tracked="x" * 200).write("data/huge", "x" * 200)
    project.agent("ls tracked data/* > seen 2> /dev/null; true")
    assert "worktrees lack data/huge" in warnings(project, AGENT)
    assert project.read("seen") == "tracked\n"
    assert not warnings(project, f"worktree_links: data\n{AGENT}")
    assert project.read("seen") == "data/huge\ntracked\n"


def test_a_setup_runs_for_each_use_and_what_it_writes_is_not_merged(project):
    project.init_git(**{".gitignore": ".env\n", "lock": "1\n2\n3\n"}).write(".env", "KEY\n")
    project.agent("cat .env generated; echo $DAGE_RUN_ID >> lock")
    setup = "worktree_setup: cp $DAGE_WORKSPACE/.env .; echo made >> generated; sed -i 1d lock\n"
    for _ in range(2):
        node = project.run(setup + AGENT)["a"]
        assert node.output == "KEY\nmade" and node.changed_files == ["lock"]
    assert project.read("lock").startswith("1\n2\n3\n") and len(project.read("lock").split()) == 5


@pytest.mark.parametrize(
    ("setup", "reason"),
    [("echo no npm >&2; exit 3", "exit status 3: no npm"), ("sleep 300", "timed out after 1s")],
)
def test_a_setup_that_fails_costs_no_agent(project, setup, reason):
    flow = f"worktree_setup: {setup}\nnodes: {{a: {{prompt: go, worktree: true, timeout: 1}}}}"
    assert reason in project.init_git().run(flow)["a"].reason and not project.asked()


def test_competing_branches_are_set_up_too(project):
    flow = "worktree_setup: touch ready\nnodes: {a: {cmd: ls ready, branches: 2, pick: first}}"
    assert project.init_git().run(flow).ok and not (project.root / "ready").exists()


def test_outside_git_a_refused_helper_touches_nothing_and_still_has_the_ignored_files(project):
    for name in ("design.md", "code", "mine", ".venv/tool"):
        project.write(name, "old\n")
    project.agent(f"cat .venv/tool >> code; echo note >> design.md; echo new > {project.root}/mine")
    flow = "design_docs: design.md\nnodes: {ok: {role: gate, cmd: 'true'}}"
    assert "it changed code" in warnings(project, flow)
    assert [project.read(name) for name in ("design.md", "code", "mine")] == [
        "old\n",
        "old\n",
        "new\n",
    ]
    project.agent("cat .venv/tool >> design.md")
    assert not warnings(project, flow) and project.read("design.md") == "old\nold\n"
    assert "1 worktree" in project.dage("clean").stdout and project.read(".venv/tool") == "old\n"
