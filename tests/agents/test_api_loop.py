import os

import pytest
from support.agent_programs import builtin_env
from support.scripted_api import TOKENS_PER_REPLY, Call, Fail, Say, ScriptedApi

from dage_nb.agents.api_tools import Toolbox
from dage_nb.agents.confinement import OutOfBoundsError
from dage_nb.agents.protocol import AgentError

each_endpoint = pytest.mark.parametrize("spec", ["openai:local:7b", "anthropic:local:7b"])


@pytest.fixture
def api(bench):
    with ScriptedApi() as api:
        bench.env = builtin_env(api, bench.home)
        yield api


@pytest.fixture
def tools(bench):
    return {tool.__name__: tool for tool in Toolbox(bench.request()).tools()}


@each_endpoint
def test_a_local_model_needs_no_key_and_has_no_price(bench, api, spec, monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        bench.env.pop(name, None)
        monkeypatch.setenv(name, "not-for-this-node")
    api.steps = [Say("hello")]
    assert bench.ask(spec) == "hello"
    assert api.requests[0]["model"] == "local:7b"
    assert "not-for-this-node" not in str(api.headers[0])
    assert bench.heard.spent == [(TOKENS_PER_REPLY, None)]


@each_endpoint
def test_tokens_are_reported_reply_by_reply_also_before_a_failure(bench, api, spec):
    api.steps = [Call("list_files", {}), Call("list_files", {}), Fail(400)]
    with pytest.raises(AgentError, match="HTTP 400: The request is malformed"):
        bench.ask(spec)
    assert bench.heard.spent == [(TOKENS_PER_REPLY, None)] * 2


@each_endpoint
def test_the_model_may_mend_a_malformed_call(bench, api, spec):
    api.steps = [Call("read_file", '{"path": '), Call("absent", {}), Say("mended")]
    assert bench.ask(spec) == "mended"


def test_a_model_that_never_mends_its_calls_fails(bench, api):
    api.steps = [Call("read_file", {"wrong": 1})]
    with pytest.raises(AgentError, match="read_file"):
        bench.ask("openai:m")


def test_a_server_that_is_down_is_named(bench, api):
    api.shutdown()
    api.server_close()
    with pytest.raises(AgentError, match=r"Connection error.*OPENAI_BASE_URL"):
        bench.ask("openai:m")


def test_there_is_no_shell_unless_asked(tools):
    assert set(tools) == {"list_files", "read_file", "search", "write_file", "edit_file"}


def test_the_tools_write_edit_list_search_and_read(bench, tools):
    tools["write_file"]("src/a.py", "one\r\ntwo\r\ntwo\r\n")
    assert "occurs 2 times" in tools["edit_file"]("src/a.py", "two", "2")
    tools["edit_file"]("src/a.py", "one", "é")
    assert (bench.cwd / "src/a.py").read_bytes() == "é\r\ntwo\r\ntwo\r\n".encode()
    assert tools["list_files"]() == "src/\n"
    assert tools["search"]("é").strip() == "src/a.py:1: é"
    assert tools["read_file"]("src/a.py", 8) == "two\r\n"


def test_an_edit_keeps_bytes_that_are_not_text(bench, tools):
    (bench.cwd / "latin").write_bytes(b"caf\xe9 one")
    tools["edit_file"]("latin", "one", "two")
    assert (bench.cwd / "latin").read_bytes() == b"caf\xe9 two"


def test_a_long_file_is_read_in_parts(bench, tools):
    (bench.cwd / "long").write_text("x\n" * 25_000 + "end")
    assert tools["read_file"]("long").endswith("from offset 50000.]")
    assert tools["read_file"]("long", 50_000) == "end"
    assert tools["search"]("x").endswith("left out.]")


@pytest.mark.parametrize(
    "path",
    [
        "../home/secret",
        "{home}/secret",
        "to-file",
        "to-folder/secret",
        "to-nothing",
        "new/../to-file",
        "loop/../to-file",
        ".git/secret",
        "sub/.GIT/secret",
        "to-git/secret",
        "nul\0",
        "pipe",
    ],
)
def test_the_tools_reach_nothing_outside_the_workspace_or_in_git(bench, tools, path):
    (bench.cwd / ".git").mkdir()
    secrets = [bench.home / "secret", bench.cwd / ".git/secret"]
    for secret in secrets:
        secret.write_text("hidden")
    links = {
        "to-file": secrets[0],
        "to-folder": bench.home,
        "to-nothing": bench.home / "new",
        "to-git": ".git",
        "loop": "loop",
    }
    for name, target in links.items():
        (bench.cwd / name).symlink_to(target)
    os.mkfifo(bench.cwd / "pipe")
    path = path.format(home=bench.home)
    assert tools["read_file"](path).startswith("Error")
    assert tools["write_file"](path, "changed").startswith("Error")
    assert tools["edit_file"](path, "hidden", "changed").startswith("Error")
    assert tools["search"]("hidden") == "Nothing was found."
    assert [secret.read_text() for secret in secrets] == ["hidden", "hidden"]
    assert not (bench.home / "new").exists()


def test_a_workspace_inside_dages_folder_is_writable_and_the_runs_state_is_not(bench):
    bench.cwd = bench.cwd / ".dage/worktrees/dage-a"
    bench.cwd.mkdir(parents=True)
    toolbox = Toolbox(bench.request())
    assert toolbox.write_file("file", "x") == "Written."
    with pytest.raises(OutOfBoundsError, match="belongs to dage"):
        toolbox.write_file(".dage/runs/journal", "x")
