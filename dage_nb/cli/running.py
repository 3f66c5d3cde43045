"""`run`."""

import json
import os
import shlex
import signal
import sys
from argparse import Namespace

from msgspec import structs

from dage_nb.cli.arguments import options_from
from dage_nb.cli.inspecting import print_graph
from dage_nb.cli.progress import Progress
from dage_nb.cli.questions import TerminalQuestions
from dage_nb.engine import events as ev
from dage_nb.engine.state import RunState
from dage_nb.flow.problems import FlowError
from dage_nb.flow.values import as_text
from dage_nb.formats.reading import read_file
from dage_nb.launch.execution import forecast_events
from dage_nb.launch.plan import Plan, prepare
from dage_nb.launch.run import Run, start


def run(arguments: Namespace) -> int:
    if not arguments.targets:
        raise FlowError("name the flow's file, as in `dage run flow.yaml`.")
    file, *nodes = arguments.targets
    options = structs.replace(
        options_from(arguments),
        only=tuple(nodes),
        command=command_line("dage run", arguments),
        can_ask=sys.stdin is not None and sys.stdin.isatty(),
    )
    plan = prepare(read_file(file), options, to_run=not arguments.dry_run)
    if arguments.dry_run:
        print_forecast(plan, as_json=arguments.json)
        return 0
    return exit_status(run_in_terminal(plan, as_json=arguments.json))


def command_line(verb: str, arguments: Namespace) -> str:
    """What runs the same flow again, less the flags about reuse."""
    words = list(arguments.targets)
    for name, value in arguments.var:
        words += ["--var", f"{name}={as_text(value)}"]
    for flag, value in vars(arguments).items():
        if flag in ("agent", "repo_dir", "concurrency", "dask") and value:
            words += [f"--{flag.replace('_', '-')}", str(value)]
    return f"{verb} {shlex.join(words)}".strip()


def print_forecast(plan: Plan, *, as_json: bool) -> None:
    events = forecast_events(plan)
    if not as_json:
        return print_graph(events)
    report = RunState(events).report()
    report["status"] = None
    for event in events:
        if isinstance(event, ev.ReuseForecast):
            report["nodes"][event.node] |= {"reused": event.reusable, "reason": event.cause}
    print(json.dumps(report))


def run_in_terminal(plan: Plan, *, as_json: bool) -> Run:
    os.chdir(plan.root)  # for Python nodes, which share our folder
    sys.path.append(str(plan.root))  # and import from it, as in a notebook
    # Whatever a library or a node's own subprocess prints must stay out of the report.
    sys.stdout.flush()
    stdout = os.dup(1)
    os.dup2(2, 1)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    progress = Progress()
    questions = TerminalQuestions(progress)
    started = start(plan, [progress, questions] if plan.options.can_ask else [progress])
    try:
        if plan.options.can_ask:
            questions.serve(started)
        started.wait()
    except KeyboardInterrupt:
        started.cancel()
        started.wait()
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)
    if as_json:
        print(json.dumps(started.report()))
    elif started.ok and started.output:
        print(started.output)
    return started


def exit_status(ended: Run) -> int:
    return {"success": 0, "cancelled": 130}.get(ended.status, 1)
