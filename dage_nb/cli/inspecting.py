"""`validate` and `show`, which run nothing."""

import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from dage_nb.cli.arguments import options_from, workspace_from
from dage_nb.flow.graph import layers
from dage_nb.flow.phrases import counted
from dage_nb.flow.problems import FlowError
from dage_nb.formats.reading import read_file
from dage_nb.launch.plan import Plan, prepare

if TYPE_CHECKING:
    from dage_nb.engine.events import AnyEvent

_MOST_LAYERS = 200
_MOST_IN_A_LAYER = 40


def validate(arguments: Namespace) -> int:
    print_validation(prepare(read_file(arguments.file), options_from(arguments), to_run=False))
    return 0


def print_validation(plan: Plan) -> None:
    for warning in plan.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    found = layers({name: node.upstream for name, node in plan.graph.nodes.items()})
    for number, names in enumerate(found[:_MOST_LAYERS]):
        more = len(names) - _MOST_IN_A_LAYER
        shown = ", ".join(names[:_MOST_IN_A_LAYER]) + f" and {more:,} more" * (more > 0)
        print(f"layer {number}: {shown}")
    if len(found) > _MOST_LAYERS:
        print("...")
    widest = max(range(len(found)), key=lambda number: len(found[number]))
    print(
        f"Valid: {counted(len(plan.graph.nodes), 'node')} in {counted(len(found), 'layer')}. "
        f"The widest is layer {widest}, with {len(found[widest]):,}."
    )


def show(arguments: Namespace) -> int:
    events = events_to_show(arguments)
    if arguments.output:
        write_view(events, Path(arguments.output), workspace_from(arguments))
    else:
        print_graph(events)
    return 0


def events_to_show(arguments: Namespace) -> "list[AnyEvent]":
    """Those of a flow file's forecast, or of a stored run."""
    from dage_nb.launch.execution import forecast_events
    from dage_nb.store.journal import read_events
    from dage_nb.store.runs import find_run

    name = arguments.file
    if name and (os.path.exists(name) or "." in name):
        return forecast_events(prepare(read_file(name), options_from(arguments), to_run=False))
    return read_events(find_run(workspace_from(arguments), name))


def write_view(events: "Sequence[AnyEvent]", path: Path, workspace: Path) -> None:
    from dage_nb.dashboard.drawing import draw_svg
    from dage_nb.dashboard.page import standalone_page
    from dage_nb.engine.state import RunState
    from dage_nb.store.run_files import StoredFiles

    state = RunState(events)
    if path.suffix.lower() == ".svg":
        nodes = state.nodes
        text = draw_svg([n.info for n in nodes.values()], {k: n.status for k, n in nodes.items()})
    elif path.suffix.lower() in (".html", ".htm"):
        text = standalone_page(
            events, StoredFiles(workspace, state.start.id if state.start else "")
        )
    else:
        raise FlowError(f"{path} must end in .svg, for the drawing, or .html, for a page.")
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise FlowError(f"{path} can't be written: {error.strerror}.") from None
    print(f"Wrote {path}", file=sys.stderr)


def print_graph(events: "Sequence[AnyEvent]") -> None:
    """Each node with its edges, and with its status or what a run would do about it."""
    from dage_nb.engine.events import ReuseForecast
    from dage_nb.engine.state import RunState

    state = RunState(events)
    forecasts = {event.node: event for event in events if isinstance(event, ReuseForecast)}
    for warning in state.warnings:
        print(f"warning: {warning.message}", file=sys.stderr)
    width = min(40, max(map(len, state.nodes), default=0))
    for name, node in state.nodes.items():
        kind = (
            node.info.type if node.info.role == "produce" else f"{node.info.type} {node.info.role}"
        )
        note: str = node.status
        if forecast := forecasts.get(name):
            note = "reusable" if forecast.reusable else f"stale: {forecast.cause}"
        after = f"  (after {', '.join(node.info.deps)})" if node.info.deps else ""
        print(f"{name:<{width}}  {kind:<13}  {note}{after}")
