"""Faults that the real programs can't be made to show, played by bash scripts in their place."""

import asyncio
import json
import shlex

import pytest

from dage_nb.agents import asking, program
from dage_nb.agents.protocol import AgentError


def emit(*events):
    return "".join(f"echo {shlex.quote(json.dumps(event))}\n" for event in events)


def acp_reply(number, result):
    return "read -r _\n" + emit({"jsonrpc": "2.0", "id": number, "result": result})


ACP_START = acp_reply(0, {"protocolVersion": 1}) + acp_reply(1, {"sessionId": "s"})
ACP_CHUNK = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "fine"}}
SUCCESS = {
    "claude": emit({"type": "result", "subtype": "success", "result": "fine"}),
    "codex": emit(
        {"type": "item.completed", "item": {"id": "1", "type": "agent_message", "text": "fine"}},
        {"type": "turn.completed"},
    ),
    "acp:agent": ACP_START
    + emit(
        {
            "jsonrpc": "2.0",
            "method": "session/update",
            "params": {"sessionId": "s", "update": ACP_CHUNK},
        }
    )
    + acp_reply(2, {"stopReason": "end_turn"}),
}
each_program = pytest.mark.parametrize("spec", SUCCESS)


def play(bench, spec, script, **options):
    path = bench.home / spec.rpartition(":")[2]
    path.write_text(f"#!/usr/bin/env bash\n{script}")
    path.chmod(0o755)
    bench.env["PATH"] = f"{bench.home}:/usr/bin:/bin"
    return bench.ask(spec, **options)


@each_program
def test_one_that_never_exits_after_its_result_is_ended(bench, spec, monkeypatch):
    monkeypatch.setattr(program, "LINGER_SECONDS", 0.05)
    assert play(bench, spec, SUCCESS[spec] + "sleep 300") == "fine"


@each_program
def test_broken_json_and_odd_events_are_passed_over(bench, spec):
    noise = "echo '{\"type\": \"resu'; printf '\\377\\0\\n'; printf '[%.0s' {1..5000}; echo\n"
    noise += emit(3, None, [], {"type": "assistant", "message": 1}, {"type": "item.completed"})
    assert play(bench, spec, noise + SUCCESS[spec]) == "fine"
    assert 'not JSON: {"type": "resu' in bench.heard.logged


@each_program
def test_a_line_of_10_mb_arrives_whole(bench, spec):
    ten_mb = "'\"$(head -c 10000000 /dev/zero | tr '\\0' x)\"'"
    assert play(bench, spec, SUCCESS[spec].replace("fine", ten_mb)) == "x" * 10_000_000


@each_program
def test_an_endless_line_is_refused(bench, spec):
    with pytest.raises(AgentError, match="a line of over 64 MB"):
        play(bench, spec, "cat /dev/zero")


@each_program
@pytest.mark.parametrize("status", [0, 2])
def test_an_exit_without_a_result_fails_with_its_last_words(bench, spec, status):
    with pytest.raises(AgentError, match=f"status {status} before giving a result: bad flag"):
        play(bench, spec, f"echo bad flag >&2; exit {status}")


@each_program
def test_a_stall_is_retried_without_the_failed_trys_notes(bench, spec, monkeypatch):
    monkeypatch.setattr(asking, "RETRY_DELAYS", (0, 0, 0))
    bench.env["DAGE_STALL_SECONDS"] = "0.4"
    first = '[ -e tried ] || { touch tried; echo half > "$DAGE_NOTES"; sleep 300; }\n'
    assert play(bench, spec, first + SUCCESS[spec]) == "fine"
    assert "stalled: nothing came for 0.4s (DAGE_STALL_SECONDS); trying" in bench.heard.logged


def test_a_result_needs_no_line_end(bench):
    assert play(bench, "claude", SUCCESS["claude"].replace("echo", "printf %s")) == "fine"


RATE_LIMITED = emit({"type": "result", "is_error": True, "result": "no", "api_error_status": 429})


def test_retries_are_bounded(bench, monkeypatch):
    monkeypatch.setattr(asking, "RETRY_DELAYS", (0, 0, 0))
    with pytest.raises(AgentError, match="HTTP 429"):
        play(bench, "claude", "echo >> tries\n" + RATE_LIMITED)
    assert (bench.cwd / "tries").read_text() == "\n" * 4


def test_a_cancel_during_a_retry_leaves_the_fault_last_in_the_log(bench):
    script = "[ -e tried ] && { echo noise >&2; touch again; sleep 300; }; touch tried\n"
    with pytest.raises(asyncio.CancelledError):
        play(bench, "claude", script + RATE_LIMITED, cancel_when=(bench.cwd / "again").exists)
    assert "HTTP 429" in bench.heard.logged.splitlines()[-1]


@pytest.mark.parametrize(
    ("script", "options", "cause"),
    [
        (ACP_START + acp_reply(2, {"stopReason": "max_tokens"}), {}, "stopped early: max_tokens"),
        (acp_reply(0, {"protocolVersion": 1}) + acp_reply(1, {}), {}, "broke the protocol"),
        (ACP_START, {"model": "m"}, "offers no choice of model"),
    ],
    ids=["cut short", "no session", "no models"],
)
def test_an_acp_agent_that_falls_short_fails_with_the_cause(bench, script, options, cause):
    with pytest.raises(AgentError, match=cause):
        play(bench, "acp:agent", script + "sleep 300", **options)


@pytest.mark.parametrize(
    ("kind", "path", "options", "allowed"),
    [
        ("read", "file", {"read_only": True}, True),
        ("read", "../home/file", {}, False),
        ("execute", None, {}, True),
        ("fetch", None, {}, False),
        ("other", "file", {}, False),
        ("fetch", None, {"bypass_permissions": True}, True),
        ("edit", None, {"read_only": True}, False),
    ],
)
def test_an_acp_agents_questions_are_answered_once_only(bench, kind, path, options, allowed):
    call = {"toolCallId": "1", "kind": kind, "locations": [{"path": path}] if path else []}
    kinds = ("allow_always", "allow_once", "reject_always", "reject_once")
    choices = [{"optionId": each, "name": each, "kind": each} for each in kinds]
    params = {"sessionId": "s", "toolCall": call, "options": choices}
    question = {"jsonrpc": "2.0", "id": 9, "method": "session/request_permission", "params": params}
    script = f'read -r _\n{emit(question)}read -r reply; echo "$reply" > reply\n'
    ending = SUCCESS["acp:agent"].removeprefix(ACP_START).replace("read -r _\n", "")
    assert play(bench, "acp:agent", ACP_START + script + ending, **options) == "fine"
    outcome = json.loads((bench.cwd / "reply").read_text())["result"]["outcome"]
    assert outcome["optionId"] == ("allow_once" if allowed else "reject_once")
