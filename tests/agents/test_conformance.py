"""What every back end does alike. The programs are real, and only the model's API is scripted."""

import asyncio
import subprocess
from collections.abc import Callable
from dataclasses import dataclass

import pytest
from support import agent_programs
from support.scripted_api import TOKENS_PER_REPLY, Call, Fail, HangUp, Say, ScriptedApi, Stall

from dage_nb.agents import asking
from dage_nb.agents.protocol import AgentError
from dage_nb.agents.registry import spec_problem
from dage_nb.agents.stall import StallWatch


@dataclass
class Kind:
    spec: str
    env: Callable
    write: Callable
    shell: Callable
    other_model: str
    priced: bool = True
    counts_every_reply: bool = True


def builtin(spec, other_model):
    return Kind(
        spec,
        agent_programs.builtin_env,
        lambda path, text: Call("write_file", {"path": str(path), "content": f"{text}\n"}),
        lambda command: Call("run_command", {"command": command}),
        other_model,
    )


KINDS = {
    "claude": Kind(
        "claude",
        agent_programs.claude_env,
        lambda path, text: Call("Write", {"file_path": str(path), "content": f"{text}\n"}),
        lambda command: Call("Bash", {"command": command}),
        "claude-haiku-4-5",
    ),
    "codex": Kind(
        "codex",
        agent_programs.codex_env,
        lambda path, text: Call(
            "apply_patch", f"*** Begin Patch\n*** Add File: {path}\n+{text}\n*** End Patch\n"
        ),
        lambda command: Call("exec_command", {"cmd": command, "yield_time_ms": 30_000}),
        "gpt-5.6-sol",
        priced=False,
    ),
    "acp": Kind(
        "acp:opencode acp",
        agent_programs.opencode_env,
        lambda path, text: Call("write", {"filePath": str(path), "content": f"{text}\n"}),
        lambda command: Call("bash", {"command": command, "description": "Run it"}),
        "scripted/second",
        counts_every_reply=False,  # OpenCode gives the tokens of its last request only
    ),
    "openai": builtin("openai:gpt-4o", "gpt-4o-mini"),
    "anthropic": builtin("anthropic:claude-sonnet-4-6", "claude-haiku-4-5"),
}


@pytest.fixture(params=KINDS)
def kind(request):
    return KINDS[request.param]


@pytest.fixture
def api(kind, bench):
    subprocess.run(["git", "init", "-q", bench.cwd], check=True, env=bench.env)
    with ScriptedApi() as api:
        bench.env = kind.env(api, bench.home)
        yield api


def shell_options(kind):
    """The built-in loop has a shell only when asked."""
    return {"bypass_permissions": kind.env is agent_programs.builtin_env}


def test_it_writes_a_file_and_reports_its_words_tools_and_usage(kind, bench, api):
    assert spec_problem(kind.spec, bench.env) is None
    api.steps = [kind.write(bench.cwd / "answer", "42"), Say("It is written: 完了.")]
    output = bench.ask(kind.spec, prompt="/usr is no command", system="Mind the gap.")
    assert output == "It is written: 完了."
    assert (bench.cwd / "answer").read_text() == "42\n"
    for told in ("/usr is no command", "Mind the gap.", str(bench.notes)):
        assert told in api.heard(0)
    assert bench.heard.said == "It is written: 完了.\n"
    ((_, detail),) = bench.heard.tools
    assert detail.endswith("answer")
    assert bench.heard.tokens == TOKENS_PER_REPLY * (2 if kind.counts_every_reply else 1)
    assert bench.heard.cost > 0 if kind.priced else bench.heard.cost is None


def test_the_nodes_model_is_asked_and_its_notes_are_its_output(kind, bench, api):
    api.steps = [kind.write(bench.notes, "use tabs"), Say("chatter")]
    assert bench.ask(kind.spec, model=kind.other_model) == "use tabs"
    assert api.requests[0]["model"] == kind.other_model.rpartition("/")[2]


def test_read_only_changes_nothing_even_with_bypass(kind, bench, api):
    for call in (kind.write(bench.cwd / "by-tool", "x"), kind.shell("touch by-shell")):
        api.steps = [call, Say("seen")]
        if kind.spec.startswith("acp"):  # OpenCode ends its turn at a refusal
            with pytest.raises(AgentError, match=r"gave up when refused.*read-only"):
                bench.ask(kind.spec, read_only=True, bypass_permissions=True)
        else:
            assert bench.ask(kind.spec, read_only=True, bypass_permissions=True) == "seen"
        assert [path.name for path in bench.cwd.iterdir()] == [".git"]


def test_a_denied_write_fails_with_the_path(kind, bench, api):
    hook = bench.cwd / ".git/hooks/pre-commit"
    api.steps = [kind.write(hook, "x"), Say("All done!")]
    with pytest.raises(AgentError, match=r"denied a write.*pre-commit"):
        bench.ask(kind.spec)
    assert not hook.exists()
    assert bench.heard.tokens > 0


def test_a_bad_key_fails_at_once(kind, bench, api):
    api.steps = [Fail(401)]
    with pytest.raises(AgentError, match=r"Invalid API key.*Check") as caught:
        bench.ask(kind.spec)
    assert not caught.value.passing and "\n" not in str(caught.value)
    assert len(api.requests) == 1


def test_a_lasting_rate_limit_is_retried_and_then_named(kind, bench, api):
    api.steps = [Fail(429)]
    with pytest.raises(AgentError, match=r"429|Rate limit"):
        bench.ask(kind.spec)
    assert "trying again in" in bench.heard.logged
    assert len(api.requests) > 1


def test_a_server_error_and_a_dropped_connection_are_outlasted(kind, bench, api, monkeypatch):
    monkeypatch.setattr(asking, "RETRY_DELAYS", (0, 0))
    api.steps = [HangUp(), Fail(500), Say("recovered")]
    assert bench.ask(kind.spec) == "recovered"


def test_a_stalled_stream_is_named_and_a_long_tool_call_is_not(kind, bench, api, monkeypatch):
    tool_started = StallWatch.tool_started

    def shorten_the_limit(watch, call):  # only now, so that a slow start can't trip it
        watch._seconds = 1
        tool_started(watch, call)

    monkeypatch.setattr(StallWatch, "tool_started", shorten_the_limit)
    monkeypatch.setattr(asking, "RETRY_DELAYS", ())
    api.steps = [kind.shell("sleep 1.5; touch slept"), Stall()]
    with pytest.raises(AgentError, match="stalled") as caught:
        bench.ask(kind.spec, **shell_options(kind))
    assert caught.value.passing
    assert (bench.cwd / "slept").exists()


def test_cancel_ends_the_agent_and_its_command(kind, bench, api):
    api.steps = [kind.shell("touch started; sleep 300"), Say("too late")]
    with pytest.raises(asyncio.CancelledError):
        bench.ask(kind.spec, cancel_when=(bench.cwd / "started").exists, **shell_options(kind))
    assert sorted(path.name for path in bench.cwd.iterdir()) == [".git", "started"]
