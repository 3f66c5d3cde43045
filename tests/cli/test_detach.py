"""Runs that outlive the command, and the verbs that reach a live run."""

import json
import os
import signal

import psutil
import pytest
from support.project import eventually

import dage_nb
from dage_nb.flow.problems import FlowError
from dage_nb.formats.reading import read_file
from dage_nb.launch.plan import prepare
from dage_nb.launch.run import start
from dage_nb.runtime.options import Options

ASKING = {
    "ask": {"type": "approval", "prompt": "Go on?"},
    "ship": {"cmd": "echo ${nodes.ask.output}"},
}
TELL = '{ echo "$DAGE_EVENT"; cat; } >> "$OUTSIDE/told"'


@pytest.fixture(autouse=True)
def no_run_is_left(project):
    yield
    if (project.root / ".dage/latest").exists():
        left = dage_nb.attach()
        left.cancel()
        left.wait(30)


def started(project, flow, **options):
    return start(prepare(read_file(project.flow(flow)), Options(**options)))


def waits(run, node="ask"):
    return eventually(lambda: node in run and run[node].status == "waiting")


def test_a_detached_run_outlives_the_command_waits_and_takes_a_note(project):
    flow = project.flow({"notify": TELL, "nodes": ASKING})
    assert "is detached" in project.dage("run", flow, "--detach").stdout
    assert waits(dage_nb.attach())
    assert "is still running, detached" in project.dage("run", flow, "--detach", code=2).stderr
    project.dage("answer", "ask", "approve", "with", "care")
    assert project.dage("wait").stdout == "with care\n"
    told = (project.outside / "told").read_text().splitlines()
    assert told[0] == "waiting"
    assert told[2] == '"ask" waits for an answer: Go on?'
    assert told[4] == "success"


def test_a_flow_that_cannot_start_says_so_at_once(project):
    flow = project.flow({"nodes": {"a": {"cmd": "true", "deps": ["gone"]}}})
    assert '"gone"' in project.dage("run", flow, "--detach", code=2).stderr


def test_waiting_for_a_run_that_is_killed_ends(project):
    flow = dage_nb.Flow().add("a", cmd="echo $PPID > $OUTSIDE/pid; signal up; await never")
    run = flow.detach()
    assert eventually((project.outside / "up").exists)
    pid = int((project.outside / "pid").read_text())
    assert psutil.Process(pid).ppid() != os.getpid()
    assert psutil.Process(pid).net_connections("inet") == []
    os.kill(pid, signal.SIGKILL)
    assert run.wait(30).status == "interrupted"


def test_a_function_that_cannot_travel_is_refused(project):
    with pytest.raises(FlowError, match="process of its own"):
        dage_nb.Flow().add("a", code=lambda: 1).detach()


def test_any_live_run_is_cancelled_from_outside(project):
    run = started(project, {"nodes": {"a": {"cmd": "await never"}}})
    assert project.dage("cancel").stdout == f"Run {run.id}: cancelled\n"
    assert json.loads(project.dage("wait", "--json", code=130).stdout)["status"] == "cancelled"


def test_an_answer_that_cannot_count_is_refused(project):
    run = started(project, {"nodes": ASKING}, can_ask=True)
    outside = dage_nb.attach()
    assert waits(outside)
    with pytest.raises(FlowError, match='It is "ask" that asks'):
        outside.answer("ship")
    with pytest.raises(ValueError, match="review: true"):
        outside.answer("ask", "revise", "again")
    outside.answer("ask", "reject", "no")
    assert run.wait()["ask"].reason == "rejected: no"


@pytest.mark.parametrize("in_copy", [True, False])
def test_a_confined_agent_can_neither_answer_nor_cancel(project, in_copy):
    project.agent(f"""
        cd {project.root}; await go
        python -m dage_nb answer ask approve --run $DAGE_RUN_ID 2>&1
        python -m dage_nb cancel --run $DAGE_RUN_ID 2>&1; true
    """)
    nodes = {**ASKING, "agent": {"prompt": "Try.", "worktree": in_copy}}
    run = started(project, {"nodes": nodes}, can_ask=True)
    assert waits(run)
    (project.outside / "go").touch()
    assert eventually(lambda: run["agent"].status == "success", 60)
    assert run["agent"].output.count("can't be reached: Permission denied") == 2
    assert run["ask"].status == "waiting"


def test_a_notify_that_fails_is_a_warning(project):
    run = project.run({"notify": "echo offline; exit 3", "nodes": {"a": {"cmd": "true"}}})
    assert run.ok
    assert run.warnings == ["`notify` failed with exit status 3: offline"]
