"""Confinement, with scripted agents. Every target is a file that the test made."""

import json

import pytest
from support.obedient import agent, flow_of, obeying
from support.sharing import SharedFolder

from dage_nb.cli.doctor import doctor
from dage_nb.flow.problems import FlowError
from dage_nb.processes.confinement import landlock, seatbelt, system
from dage_nb.processes.confinement.rules import Confinement


@pytest.fixture
def repo(project):
    (project.home / "notes").write_text("mine")
    return obeying(project, in_git=True)


@pytest.fixture
def without_landlock(monkeypatch):
    def unsupported(**_):
        raise OSError(38, "Function not implemented")

    monkeypatch.setattr(landlock, "abi_version", unsupported)
    monkeypatch.setattr(landlock, "Ruleset", unsupported)


def run_agent(command, settings=None, **keys):
    return flow_of(settings, a=agent(command, **keys)).run()["a"]


def test_an_agent_and_what_it_starts_change_nothing_outside_its_copy(repo):
    repo.git("branch", "mine")
    repo.write(".git/info/exclude", ".venv\n")
    repo.write(".venv/lib", "installed")
    repo.write("a.txt", "uncommitted")
    before = repo.read(".git/config")
    attempts = [
        "echo x > ~/notes",
        "setsid sh -c 'rm ~/notes'",
        "mv ~/notes .",
        "truncate -s 0 ~/notes",
        "ln ~/notes linked",
        "echo x > .venv/lib",
        f"git -C {repo.root} reset -q --hard",
        f"git -C {repo.root} branch -qD mine",
        f"git -C {repo.root} config core.editor x",
        f"touch {repo.root}/.git/hooks/pre-commit",
        f"rm -r {repo.root}/.dage/runs",
    ]
    tries = "; ".join(f"({one}) 2>/dev/null && echo {n}" for n, one in enumerate(attempts))
    assert run_agent(f"{tries}; cat .venv/lib").output == "installed"
    assert (repo.home / "notes").read_text() == "mine"
    assert (repo.read("a.txt"), repo.read(".git/config")) == ("uncommitted", before)
    assert "mine" in repo.git("branch")


def test_everyday_work_goes_through(repo):
    repo.git("config", "commit.gpgSign", "true")
    work = (
        "set -e; mkdir d; echo x > $(mktemp); echo x > $TMPDIR/t; mv $TMPDIR/t d/made; "
        "echo x > ~/.cache/kept; echo x > /dev/null; echo x > /dev/stderr; cat /dev/stdin; "
        "python -c 'import multiprocessing, os; multiprocessing.Lock(); os.openpty()'; git add d; "
        "git -c user.name=A -c user.email=a@example.com commit -qm work; "
        "git log -1 --format=%s > $DAGE_NOTES"
    )
    assert run_agent(work).output == "work"
    assert repo.read("d/made") == "x\n"


@pytest.mark.parametrize(
    ("settings", "keys", "env"),
    [
        ({}, {"writable": ["~/notes"]}, {}),
        ({"writable": ["~"]}, {}, {}),
        ({}, {}, {"DAGE_WRITABLE": "~/absent:$OUTSIDE:~/notes"}),
        ({}, {"sandbox": False}, {}),
        ({"sandbox": False}, {}, {}),
        ({}, {"permissions": "bypass"}, {}),
        ({}, {}, {"DAGE_SANDBOX": "off"}),
    ],
)
def test_more_can_be_allowed(repo, monkeypatch, settings, keys, env):
    for name, value in env.items():
        monkeypatch.setenv(name, value.replace("$OUTSIDE", str(repo.outside)))
    assert run_agent("echo x > ~/notes", settings, **keys).status == "success"
    assert (repo.home / "notes").read_text() == "x\n"


def test_worktree_links_makes_an_ignored_file_writable_and_a_credential_readable(repo):
    repo.write(".git/info/exclude", ".venv\n.env\n")
    repo.write(".venv/lib", "")
    repo.write(".env", "REGION=north\n")
    run_agent("cat .env > .venv/lib", {"worktree_links": [".venv", ".env"]})
    assert repo.read(".venv/lib") == "REGION=north\n"


def test_a_failure_says_that_it_was_confined_and_names_the_keys(repo):
    reason = run_agent("echo x > ~/notes").reason
    for words in ("Permission denied", "confined", "`writable", "`sandbox: false`"):
        assert words in reason
    assert "confined" not in run_agent("false", sandbox=False).reason
    assert "there is no" in run_agent("true", writable=["~/absent"]).reason


def test_a_program_behind_an_llm_node_writes_nothing_in_the_workspace(repo):
    node = {"type": "llm", "prompt": "do: touch made; echo answered"}
    assert flow_of(a=node).run().output == "answered"
    assert not (repo.root / "made").exists()


def test_credentials_are_hidden(repo):
    in_home = (".ssh/id_ed25519", ".aws/credentials", ".netrc", ".config/gcloud/key.json")
    in_workspace = (".env", "services/api/.env.local", ".streamlit/secrets.toml")
    paths = [*(repo.home / one for one in in_home), *(repo.root / one for one in in_workspace)]
    for path in paths:
        repo.write(path, "private\n")
    names = " ".join(map(str, (*paths, *in_workspace, "/proc/$PPID/environ")))
    assert run_agent(f"cat {names} ~/notes; true").output == "mine"


def test_its_environment_has_only_the_secrets_that_are_meant_for_it(repo, monkeypatch):
    withheld = {
        "SHOP_DB_PASSWORD": "short",
        "GITHUB_TOKEN": "made0up0123456789token",
        "CURL_FLAGS": "-H made0up0123456789token",
        "AWS_SECRET_ACCESS_KEY": "made-up-aws",
        "SSH_AUTH_SOCK": str(repo.home / "notes"),
    }
    kept = {"OPENAI_API_KEY": "made-up-model", "MAX_TOKENS": "4096", "REGION": "north"}
    for name, value in {**withheld, **kept, "DB_URL": "db://me:made-up-url@host/x"}.items():
        monkeypatch.setenv(name, value)
    repo.write("agent.env", "FILE_TOKEN=made-up-file\n")
    dump = "python -c 'import json, os; print(json.dumps(dict(os.environ)))' > $OUTSIDE/env"
    for sandbox in (True, False):
        keys = {"env": {"OWN_TOKEN": "made-up-own"}, "sandbox": sandbox, "cache": False}
        run_agent(dump, {"env_file": "agent.env"}, **keys)
        seen = json.loads((repo.outside / "env").read_text())
        assert not withheld.keys() & seen.keys()
        assert kept.items() <= seen.items()
        assert (seen["FILE_TOKEN"], seen["OWN_TOKEN"]) == ("made-up-file", "made-up-own")
        assert seen["DB_URL"] == "db://me@host/x"


@pytest.mark.parametrize("in_git", [True, False])
def test_hidden_files_are_for_gates_alone_and_a_repair_does_not_see_them(project, in_git):
    obeying(project, in_git)
    for name in ("held/test_a.py", "key [1].txt", "labels.py", "__pycache__/labels.cpython.pyc"):
        project.write(name, "forty-two\n")
    (project.home / "answers").write_text("forty-two\n")
    (project.outside / "look.sh").write_text(f"""
        grep -rsl forty-two . {project.root} ~ >> $OUTSIDE/seen
        git cat-file --batch-all-objects --batch 2>/dev/null | grep -a forty-two >> $OUTSIDE/seen
        ls held labels.py >> $OUTSIDE/seen; echo mine > labels.py; touch $1
    """)
    hide = ["held", "key*.txt", "labels.py", "~/answers"]
    run = flow_of(
        log={"cmd": "cat labels.py"},
        given={"cmd": "echo given"},
        a=agent("bash $OUTSIDE/look.sh a; cat ${nodes.given.output_file}", hide=hide, deps="log"),
        check={
            "role": "gate",
            "deps": ["a"],
            "cmd": "echo 'mend: bash $OUTSIDE/look.sh b'; grep -q forty held/* && test -e b",
        },
    ).run()
    assert run.ok
    assert run["a"].output == "given"
    assert (project.outside / "seen").read_text() == ""
    assert project.read("labels.py") == "forty-two\n"


def test_a_cache_that_another_agent_left_in_a_copy_does_not_give_a_hidden_file_away(repo):
    repo.write("answers", "forty-two\n")
    run = flow_of(
        build=agent("mkdir __pycache__; cp answers __pycache__/built"),
        solve=agent("grep -rs forty-two . ~; echo looked", deps="build", hide="answers"),
    ).run()
    assert run["solve"].output == "looked"


def test_files_stay_hidden_in_competing_branches_and_within_a_sub_flow(repo):
    repo.write("answers", "forty-two\n")
    look = f"do: grep -rs forty-two . {repo.root} ~ >> $OUTSIDE/seen; git log -1 --format=%s"
    nodes = {"x": {"prompt": look}, "g": {"role": "gate", "deps": "x", "cmd": "test -e answers"}}
    branches = [{"def": {"nodes": nodes}}] * 2
    run = flow_of(
        {"autofix": False},
        a={"prompt": look, "branches": 2, "pick": "first", "hide": "answers"},
        b={"type": "flow", "branches": branches, "pick": "first", "hide": "answers"},
    ).run()
    assert run.ok
    assert {node.output for name, node in run.items() if name.endswith("/x")} - {""} == {"start"}
    assert (repo.outside / "seen").read_text() == ""


@pytest.mark.parametrize(
    ("git", "keys", "cause"),
    [
        (["add answers"], {}, "its index or its history"),
        (["add answers", "commit -qm x", "rm -q --cached answers", "commit -qm y"], {}, "history"),
        (["add answers", "reset -q"], {}, "still has the contents"),
        ([], {"sandbox": False}, "lifts it"),
        ([], {"worktree": False}, "in the workspace itself"),
    ],
)
def test_what_cannot_be_hidden_is_refused_before_the_run(repo, git, keys, cause):
    repo.write("answers", "forty-two\n")
    for line in git:
        repo.git(*line.split())
    with pytest.raises(FlowError, match=f"`hide` can't be held.*{cause}"):
        run_agent("true", hide=["answers"], **keys)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"hide": "answer"}, 'no "answer"'),
        ({"hide": "answers", "writable": "."}, "which the agent may write"),
    ],
)
def test_a_slip_in_hide_fails_the_node_before_its_agent_starts(repo, keys, cause):
    repo.write("answers", "forty-two\n")
    assert cause in run_agent("true", **keys).reason
    assert repo.asked() == []


@pytest.mark.parametrize("added_by", ["replan", "generated flow"])
def test_a_command_that_an_agent_adds_is_confined_and_can_be_undone(repo, monkeypatch, added_by):
    monkeypatch.setenv("SHOP_TOKEN", "made-up-0123456789")
    nodes = {"x": {"cmd": "echo x > ~/notes || echo [$SHOP_TOKEN] > made"}}
    if added_by == "replan":
        repo.write(repo.outside / "answer", f"justification: x\nadd: {json.dumps(nodes)}")
        flow = flow_of(a={"cmd": "echo '[REPLAN: more]'", "adaptive": True})
    else:
        repo.write(repo.outside / "answer", json.dumps({"nodes": nodes}))
        flow = flow_of(a={"prompt": "Plan."}, b={"def": "${nodes.a.json}", "allow_code": True})
    repo.agent("cat $OUTSIDE/answer")
    run = flow.run()
    assert ((repo.home / "notes").read_text(), repo.read("made")) == ("mine", "[]\n")
    run.undo()
    assert not (repo.root / "made").exists()


def test_a_node_that_an_agent_adds_gets_no_credential_as_its_context(repo):
    repo.write(".env", "private\n")
    nodes = {"x": {"type": "llm", "prompt": "Say it.", "context": [".env"]}}
    repo.write(repo.outside / "answer", json.dumps({"nodes": nodes}))
    repo.agent("cat $OUTSIDE/answer")
    run = flow_of(a={"prompt": "Plan."}, b={"def": "${nodes.a.json}"}).run()
    assert "is hidden" in run["b/x"].reason


def test_where_the_system_cannot_confine_only_what_needs_it_is_refused(repo, without_landlock):
    with pytest.raises(FlowError, match=r"no Landlock.*set DAGE_SANDBOX=off"):
        run_agent("true")
    assert run_agent("true", sandbox=False).status == "success"
    stand_in = repo.env["DAGE_AGENT"].replace("command:", "scripted:")
    assert run_agent("echo played", agent=stand_in).output == "played"
    assert flow_of(a={"cmd": "true"}).run().ok


def test_a_replay_runs_where_the_system_cannot_confine(repo, request):
    repo.write(repo.outside / "answer", "justification: x\nadd: {x: {cmd: touch made}}")
    repo.agent("cat $OUTSIDE/answer")
    flow_of(a={"cmd": "echo '[REPLAN: more]'", "adaptive": True}).run()
    shared = SharedFolder(repo)
    request.getfixturevalue("without_landlock")
    replay = shared.replay()
    assert replay.difference is None
    assert "made" in replay.files()


def test_codex_behind_another_back_end_is_refused(repo):
    with pytest.raises(FlowError, match="Codex's own sandbox"):
        run_agent("true", agent="command:bash -c 'codex exec -'")


def test_doctor_tries_the_confinement_and_sees_one_that_does_not_hold(project, monkeypatch, capsys):
    doctor(None)
    assert "✓ confinement" in capsys.readouterr().out
    monkeypatch.setattr(system, "start_confined", lambda _, argv, popen: popen(argv))
    doctor(None)
    assert "✗ confinement: a confined shell wrote outside" in capsys.readouterr().out


def test_paths_reach_the_profile_for_macos_only_as_parameters(tmp_path):
    odd = tmp_path / '") (allow default) ("'
    _, _, profile, *parameters = seatbelt.command(Confinement(temporary=tmp_path, hidden=(odd,)))
    assert str(tmp_path) not in profile
    assert '(deny file-read-data (subpath (param "PATH_1")))' in profile
    assert f"-DPATH_1={odd}" in parameters
