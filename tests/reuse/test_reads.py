"""A result is stale when a file, a variable or a server that it rests on has changed."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.agent_programs import builtin_env
from support.chat_endpoint import ChatEndpoint
from support.obedient import agent, flow_of, obeying
from support.project import eventually
from support.scripted_api import Call, Say, ScriptedApi

from dage_nb import Flow

OBEY = """eval "$(sed -n 's/^do: //p' <<< "$PROMPT")"; echo done"""


@pytest.fixture
def repo(project):
    project.agent(OBEY)
    files = {"app.py": "1", "spec.md": "1", "other.md": "1", ".gitignore": "data.csv\n"}
    project.init_git(**files).write("data.csv", "1")
    return project


@pytest.mark.parametrize(
    ("node", "edited", "is_asked"),
    [
        ({"prompt": "Audit it."}, "app.py", True),
        ({"prompt": "Audit it."}, "new.py", True),
        ({"prompt": "Audit it."}, ".app.py.swp", False),
        ({"prompt": "Audit it."}, "notes.txt", False),
        ({"prompt": "Sum up data.csv."}, "data.csv", True),
        ({"prompt": "Audit app.py.", "inputs": []}, "app.py", False),
        ({"prompt": "Audit it.", "inputs": "*.py"}, "spec.md", False),
        ({"prompt": "Follow `spec.md`.\ndo: echo 2 > out"}, "spec.md", True),
        ({"prompt": "Follow later.md.\ndo: echo 2 > out"}, "later.md", True),
        ({"prompt": "Follow spec.md.\ndo: echo 2 > out"}, "other.md", False),
        ({"prompt": "Add to notes.txt.\ndo: echo 2 > out"}, "other.md", False),
    ],
)
def test_an_agent_is_asked_again_if_a_file_that_it_rests_on_changed(repo, node, edited, is_asked):
    flow = Flow().add("ask", cache=True, **node)
    flow.add("note", deps="ask", cmd="echo seen >> notes.txt")
    flow.add("check", role="gate", deps="note", cmd="echo $RANDOM > report.xml")
    assert flow.run().ok
    repo.write(edited, "edited")
    assert flow.dry_run()["ask"] == (f"{edited} changed" if is_asked else None)
    assert flow.run()["ask"].reused != is_asked
    assert flow.run()["ask"].reused


def test_a_file_that_is_saved_while_the_agent_reads_makes_its_answer_stale(repo):
    flow = Flow().add("ask", prompt="do: signal began; await saved", cache=True)
    with ThreadPoolExecutor() as thread:
        run = thread.submit(flow.run)
        assert eventually((repo.outside / "began").exists)
        repo.write("app.py", "2")
        (repo.outside / "saved").touch()
    assert run.result().ok
    assert flow.dry_run() == {"ask": "app.py changed"}


def test_reported_reads_narrow_it_and_a_search_does_not(repo, monkeypatch):
    flow = Flow(defaults={"agent": "openai:m", "cache": True, "role": "context"})
    flow.add("read", prompt="Read it.").add("search", prompt="Search it.", deps="read")
    read, search = Call("read_file", {"path": "app.py"}), Call("search", {"text": "x"})
    with ScriptedApi(read, Say("Fine."), search, Say("Fine.")) as api:
        monkeypatch.setenv("OPENAI_BASE_URL", builtin_env(api, repo.home)["OPENAI_BASE_URL"])
        assert flow.run().ok
    repo.write("other.md", "2")
    assert flow.dry_run() == {"read": None, "search": "other.md changed"}
    repo.write("app.py", "2")
    assert flow.dry_run()["read"] == "app.py changed"


def test_a_context_file_counts_whole_and_is_not_cut_unasked(repo):
    repo.write("data.csv", "x" * 9000)
    keys = {"prompt": "Go.", "context": "data.csv", "inputs": [], "cache": True}
    assert "would be cut. Set `context_limit`" in Flow().add("a", **keys).run()["a"].reason
    assert repo.asked() == []
    flow = Flow().add("a", context_limit=10, **keys)
    assert flow.run().ok
    repo.write("data.csv", "x" * 8999 + "y")
    assert flow.dry_run() == {"a": "a file of its `context` changed"}


def test_a_variable_that_a_cached_command_names_counts(project, monkeypatch):
    flow = Flow().add("a", cmd="echo $REGION", cache=True, role="context")
    monkeypatch.setenv("REGION", "north")
    flow.run()
    monkeypatch.setenv("OTHER", "1")
    assert flow.dry_run() == {"a": None}
    monkeypatch.setenv("REGION", "south")
    assert flow.dry_run() == {"a": "the environment variable REGION changed"}


def test_answers_belong_to_the_workspace_and_clean_says_which_it_removes(project, monkeypatch):
    def ask(name, prompt, **options):
        node = {"type": "llm", "agent": "openai:m", "over": [1, 2, 3], "cache": True}
        assert Flow(name).add("ask", prompt=prompt, **node).run(**options).ok

    with ChatEndpoint() as endpoint:
        monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
        (
            ask("draft", "Old ${item}."),
            ask("draft", "Say ${item}."),
            ask("draft", "Say ${item}.", limit=1),
        )
        Flow("other").add("a", cmd="true").run()
        said = project.dage("clean", "--keep", "1").stdout
        assert "Removed 1 run" in said
        assert "3 stored answers that a later run would have to pay for again" in said
        ask("final", "Say ${item}.")
        assert len(endpoint.requests) == 6


def test_a_reviewer_is_asked_again_after_a_hand_edit_of_the_work_but_a_planner_is_not(project):
    obeying(project, in_git=True)
    flow = flow_of(
        plan=agent("echo plan", role="context"),
        build=agent("echo built >> a.t*", deps=["plan"]),
        audit=agent("cat a.t*", role="context", deps=["build"]),
    )
    flow.run()
    assert flow.dry_run() == {"plan": None, "build": None, "audit": None}
    project.write("a.txt", project.read("a.txt").replace("line 1\n", "bug\n"))
    assert flow.dry_run() == {"plan": None, "build": None, "audit": "a.txt changed"}
    assert "bug" in flow.run()["audit"].output
    assert flow.run()["audit"].reused
