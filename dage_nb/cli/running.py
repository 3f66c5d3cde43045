"""`run`."""

import contextlib
import os
import shlex
import sys
from argparse import Namespace
from functools import partial
from pathlib import Path

from msgspec import structs

from dage_nb.cli.arguments import options_from
from dage_nb.cli.terminal import exit_status, print_forecast, run_in_terminal
from dage_nb.flow.problems import FlowError, Place
from dage_nb.flow.values import as_text
from dage_nb.formats.cell_flow import DEFAULT_NAME
from dage_nb.formats.reading import read_file, read_whole_notebook
from dage_nb.launch.execution import forecast_events
from dage_nb.launch.plan import Plan, in_flow, prepare
from dage_nb.runtime.options import Options


def run(arguments: Namespace) -> int:
    if not arguments.targets:
        raise FlowError("name the flow's file, as in `dage run flow.yaml`.")
    if arguments.detach and not arguments.dry_run:
        return _detach(arguments)
    file, *nodes = arguments.targets
    options = structs.replace(
        options_from(arguments),
        only=tuple(nodes),
        command=command_line("dage run", arguments),
        can_ask=sys.stdin is not None and sys.stdin.isatty(),
    )
    notebook, wants_cells = read_whole_notebook(file), arguments.all_cells or arguments.output
    if notebook:
        from dage_nb.headless.need import needs_kernel

        if wants_cells or needs_kernel(file, notebook, options.vars):
            from dage_nb.cli.notebook_running import run_notebook

            return run_notebook(file, notebook, options, arguments)
        plan = _plan_of_notebook(file, options, to_run=not arguments.dry_run)
    elif wants_cells:
        raise FlowError("--all-cells and -o are for a notebook, and this is none.", Place(file))
    else:
        plan = prepare(read_file(file), options, to_run=not arguments.dry_run)
    if arguments.dry_run:
        print_forecast(forecast_events(plan), as_json=arguments.json)
        return 0
    path, here = Path(file).expanduser().resolve(), Path.cwd()
    ended = run_in_terminal(plan, as_json=arguments.json)
    if notebook:
        _note_for_share(path, plan, ended.id, here)
    return exit_status(ended)


def _detach(arguments: Namespace) -> int:
    from dage_nb.cli.attaching import say_detached
    from dage_nb.launch.detaching import detach

    there = Namespace(**vars(arguments) | {"detach": False, "as_detached": True, "json": False})
    say_detached(detach(partial(run, there)), "dage", as_json=arguments.json)
    return 0


def _plan_of_notebook(file: str, options: Options, *, to_run: bool) -> Plan:
    """The run that the notebook's own `%dage run` would start. The command's flags win."""
    from dage_nb.cli.notebook_runs import left_out_warnings, options_of
    from dage_nb.headless.need import flow_to_run
    from dage_nb.launch.flags import flags_of, with_flags

    document, planned = flow_to_run(file)
    if planned:
        own = options_of(planned, Path(file).expanduser().resolve().parent)
        options = with_flags(own, flags_of(options), None, ())
        document.warnings += left_out_warnings(file)
    plan = prepare(document, structs.replace(options, cache_agents=True), to_run=to_run)
    return in_flow(plan, planned.flow if planned else DEFAULT_NAME)


def _note_for_share(notebook: Path, plan: Plan, run: str, here: Path) -> None:
    from dage_nb.launch.flags import flags_of
    from dage_nb.store.notebook_log import LoggedRun, NotebookLog, mark_latest_notebook, write_log

    logged = LoggedRun(id=run, workspace=os.path.relpath(plan.root, notebook.parent))
    flags = flags_of(structs.replace(plan.options, flow="", cache_agents=False))
    with contextlib.suppress(OSError):  # then the flow is shared alone
        write_log(notebook, NotebookLog(runs=[logged], flags=flags))
        for folder in {here, plan.root}:
            mark_latest_notebook(folder, notebook, run)


def command_line(verb: str, arguments: Namespace) -> str:
    """What runs the same flow again, less the flags about reuse."""
    words = list(arguments.targets)
    for name, value in arguments.var:
        words += ["--var", f"{name}={as_text(value)}"]
    for flag, value in vars(arguments).items():
        if flag in ("agent", "repo_dir", "concurrency", "dask", "limit", "branch") and value:
            words += [f"--{flag.replace('_', '-')}", str(value)]
    words += ["--all-cells"] * vars(arguments).get("all_cells", False)
    words += ["--detach"] * any(map(vars(arguments).get, ("detach", "as_detached")))
    return f"{verb} {shlex.join(words)}".strip()
