"""What a notebook keeps of a run. It has to survive Jupyter's sanitiser, which allows an image
and a few inline styles, and no script, style sheet or theme variable."""

from collections.abc import Iterator

from dage_nb.dashboard.board import Board
from dage_nb.dashboard.drawing import image_tag, kind_of, mosaic_svg, standalone_svg
from dage_nb.dashboard.look import COLOURS, GLYPHS
from dage_nb.dashboard.plain_html import SOFT, block, box, details
from dage_nb.dashboard.saved_work import diffs, displays, displays_of, final_answer
from dage_nb.dashboard.searches import saved_searches
from dage_nb.dashboard.summary import Failure, Summary, caption, facts, mark_of, summarise
from dage_nb.dashboard.text import as_on_screen, dotted, head, markup, name_list
from dage_nb.engine.state import NodeState
from dage_nb.flow.phrases import duration

_MOST_BOXES, _MOST_ROWS = 200, 50
_BY_URGENCY = ("failed", "waiting", "running", "cancelled", "success", "skipped", "pending")


def saved_form(board: Board, marker: str) -> dict[str, str]:
    """A MIME bundle. While the kernel lives, the live view finds `marker` and takes its place."""
    if not board.latest:  # the run was refused
        return {"text/plain": ""}
    run = summarise(board)
    body = "".join(_sections(board, run))
    unfinished = " dage-unfinished" * (run.status == "running")
    html = (
        f'<div class="dage-saved {marker}{unfinished} tex2jax_ignore mathjax_ignore">'
        f'<div style="font-size:13px;line-height:1.5">{body}</div></div>'
    )
    return {"text/html": html, "text/plain": "\n".join(_plain_lines(run))}


def _figures(run: Summary) -> str:
    took = duration(run.ended - run.started) if run.started and run.ended else ""
    return dotted(run.subtitle, run.progress, took, run.spend)


def _sections(board: Board, run: Summary) -> Iterator[str]:
    colour = next(colour for status, colour in COLOURS.items() if status == run.look)
    yield f'<div><b style="color:{colour}">{run.title}</b> {markup(_figures(run))}'
    yield f' <span style="{SOFT}">{markup(dotted(run.description, run.id or ""))}</span></div>'
    if run.status == "running":
        yield box("Saved while the run was going. <code>%dage status</code> tells how it ended.")
    for note in run.notes:
        yield box(markup(note), COLOURS["running"])
    for warning in run.warnings:
        yield box(markup(warning), COLOURS["waiting"])
    yield f'<div style="margin:8px 0">{_picture(board, run)}</div>'
    yield from saved_searches(board.state)
    for failure in run.failures:
        yield box("".join(_card(failure)), COLOURS["failed"])
    if run.other_failures:
        yield box(f"Also failed: {markup(run.other_failures)}", COLOURS["failed"])
    if run.resume:
        yield f'<div style="margin:8px 0">To go on: <code>{markup(run.resume)}</code></div>'
    nodes = [board.state.nodes[name] for group in board.drawn.values() for name in group]
    yield from final_answer(board)
    yield from displays(board, nodes)
    if nodes:
        yield details("Nodes", _table(board, nodes), bool(run.stale))
    yield from diffs(nodes)


def _picture(board: Board, run: Summary) -> str:
    nodes = [board.state.nodes[name] for name in board.drawn[None]]
    if len(nodes) > _MOST_BOXES:
        svg = mosaic_svg([node.status for node in nodes])
    else:
        svg = standalone_svg(
            [node.info for node in nodes],
            {node.info.name: node.status for node in nodes},
            {node.info.name: caption(board, node) for node in nodes},
        )
    return image_tag(svg, "The graph: " + ", ".join(f"{n} {s}" for s, n in run.counts.items()))


def _card(failure: Failure) -> Iterator[str]:
    yield f"<div><b>{failure.title}: {markup(head(failure.node, 200))}</b> "
    yield f'<span style="{SOFT}">{markup(failure.facts)}</span></div>'
    yield f"<div>{markup(failure.reason)}</div>"
    for text in filter(None, (failure.command, failure.output)):
        yield block(markup(as_on_screen(text)))
    for repair in failure.repairs:
        tried = dotted(repair.files, as_on_screen(repair.said)) or repair.status
        yield f"<div><b>Repair</b> {markup(tried)}</div>"
    if failure.blocked:
        yield f"<div><b>Blocked</b> {markup(_blocked(failure))}</div>"


def _blocked(failure: Failure) -> str:
    return name_list(failure.blocked, len(failure.blocked), failure.blocked_count)


def _table(board: Board, nodes: list[NodeState]) -> str:
    nodes = [n for n in nodes if board.groups[n.info.name] is None or n.status == "failed"]
    if len(nodes) > _MOST_ROWS:
        nodes = sorted(nodes, key=lambda node: _BY_URGENCY.index(node.status))[:_MOST_ROWS]
    rows = []
    for node in nodes:
        name, end = node.info.name, node.end
        forecast = None if board.state.start else board.forecasts.get(name)
        if end:
            said = "" if displays_of(board, name) else as_on_screen(end.output[:200])
            note = dotted(mark_of(node), head(node.info.item, 60), end.reason or said)
        else:
            note = ("reusable" if forecast.reusable else forecast.cause) if forecast else ""
        status = f'<span style="color:{COLOURS[node.status]}">{GLYPHS[node.status]}</span>'
        texts = (head(name, 80), kind_of(node.info), facts(node), head(note, 120))
        cells = (f"{status} {node.status}", *map(markup, texts))
        rows.append("".join(f'<td style="text-align:left">{cell}</td>' for cell in cells))
    table = "".join(f"<tr>{row}</tr>" for row in rows)
    rest = board.counts[None].total() - sum(board.groups[n.info.name] is None for n in nodes)
    more = f'<div style="{SOFT}">and {rest:,} more</div>' if rest else ""
    return f'<table style="margin:4px 0">{table}</table>{more}'


def _plain_lines(run: Summary) -> Iterator[str]:
    yield f"{run.title}: {_figures(run)}"
    yield from (*run.notes, *(f"Warning: {text}" for text in run.warnings))
    yield from (f"{name} will run: {cause}" for name, cause in run.stale)
    for failure in run.failures:
        yield f"{failure.title}: {dotted(head(failure.node, 200), failure.reason)}"
        yield as_on_screen(failure.output)
        if failure.blocked:
            yield f"Blocked: {_blocked(failure)}"
    if run.resume:
        yield f"To go on: {run.resume}"
