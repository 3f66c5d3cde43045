"""Shows differences: as a diff for a terminal, and side by side for a notebook."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from html import escape
from itertools import groupby
from typing import NamedTuple

from dage_nb.comparison.differences import Difference
from dage_nb.flow.child_names import declared_name
from dage_nb.flow.phrases import counted, one_line

_MOST_ROWS = 50  # of each map
_MOST_LINES = 20  # of each side of a text
_LINES_ALIGNED = 2000  # aligning takes quadratic time
_LINE_CHARACTERS = 400
_INPUTS = ("prompt", "cmd", "tokens", "cost", "time")
_CELL = "text-align:left;vertical-align:top;white-space:pre-wrap;overflow-wrap:anywhere"
_MARKS = {"del": "rgba(248,81,73,.3)", "ins": "rgba(46,160,67,.3)"}  # legible in either theme


class _Section(NamedTuple):
    title: str
    item: str = ""
    fields: Sequence[tuple[str, list[str], list[str]]] = ()  # each with its lines that differ


def as_lines(heads: Sequence[str], differences: Sequence[Difference]) -> Iterator[str]:
    yield from (f"- {heads[0]}", f"+ {heads[1]}")
    for title, item, fields in _sections(differences):
        yield from ("", f"{title}  {item}".rstrip())
        for name, before, after in fields:
            yield f"  {name}"
            yield from (f"    - {line}" for line in before)
            yield from (f"    + {line}" for line in after)


def as_html(heads: Sequence[str], differences: Sequence[Difference]) -> str:
    def cell(tag: str, content: str, attributes: str = "", style: str = "") -> str:
        return f'<{tag} {attributes} style="{_CELL};{style}">{content}</{tag}>'

    wide = "width:45%"
    rows = [cell("th", "") + "".join(cell("th", escape(head), style=wide) for head in heads)]
    for title, item, fields in _sections(differences):
        rows.append(cell("td", f"<b>{escape(title)}</b>  {escape(item)}", 'colspan="3"'))
        for name, before, after in fields:
            sides = _marked("\n".join(before), "\n".join(after))
            shown = "".join(cell("td", side, style="font-family:monospace") for side in sides)
            rows.append(cell("td", escape(name), style="opacity:.7") + shown)
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    # The classes keep a $ from starting a formula.
    table = f'<table style="width:100%;table-layout:fixed">{body}</table>'
    return f'<div class="tex2jax_ignore mathjax_ignore">{table}</div>'


def _sections(differences: Sequence[Difference]) -> Iterator[_Section]:
    if not differences:
        yield _Section("Nothing differs.")
    for whole, of_whole in groupby(differences, lambda one: declared_name(one.node)):
        nodes = [list(group) for _, group in groupby(of_whole, lambda one: (one.node, one.item))]
        rows = [node for node in nodes if node[0].item]
        changed = [row for row in rows if any(one.field not in _INPUTS for one in row)]
        # One row is enough to show an edit to the prompt that changed no answer.
        shown = {id(row) for row in changed[:_MOST_ROWS] or rows[:1]}
        hidden = len(changed[_MOST_ROWS:])
        for node in nodes:
            if not node[0].item or id(node) in shown:
                fields = [(one.field, *_changed_lines(one.before, one.after)) for one in node]
                yield _Section(node[0].node or "The run", one_line(node[0].item, 160), fields)
        if hidden:
            yield _Section(whole, f"and {counted(hidden, 'more row')}. --json has them all.")
        if same := len(rows) - len(shown) - hidden:
            yield _Section(
                whole, f"and {counted(same, 'row')} with other input but the same result."
            )


def _changed_lines(before: str, after: str) -> tuple[list[str], list[str]]:
    """The lines of each text that the other lacks, each cut to where it starts to differ."""
    old, new = (text.split("\n") if text else [] for text in (before, after))
    same = _common_start(old, new)
    old, new = old[same:], new[same:]
    same = _common_start(old[::-1], new[::-1])
    old, new = old[: len(old) - same], new[: len(new) - same]
    sides: tuple[list[str], list[str]] = [], []
    matcher = SequenceMatcher(None, old[:_LINES_ALIGNED], new[:_LINES_ALIGNED])
    for change, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        blocks = (old[old_start:old_end], new[new_start:new_end]) if change != "equal" else ([], [])
        starts = [_common_start(*pair) for pair in zip(*blocks, strict=False)]
        for side, block in zip(sides, blocks, strict=True):
            side += (_cut(line, sum(starts[i : i + 1])) for i, line in enumerate(block))
    for side, lines in zip(sides, (old, new), strict=True):
        more = len(side[_MOST_LINES:])
        side[_MOST_LINES:] = [f"… and {counted(more, 'more line')}"] * bool(more)
        side += [f"… {counted(len(lines), 'line')} may differ"] * (len(lines) > _LINES_ALIGNED)
    return sides


def _common_start(one: Sequence[str], other: Sequence[str]) -> int:
    unequal = (i for i, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1])
    return next(unequal, min(len(one), len(other)))


def _cut(line: str, first_difference: int) -> str:
    start = max(0, first_difference - 80) if len(line) > _LINE_CHARACTERS else 0
    end = start + _LINE_CHARACTERS
    return "…" * bool(start) + line[start:end] + "…" * (len(line) > end)


def _marked(before: str, after: str) -> tuple[str, str]:
    """Both texts as HTML, with the words that differ highlighted."""
    words = [re.findall(r"[\w.]+|.", text, re.DOTALL) for text in (before, after)]
    sides = ["", ""]
    for change, *bounds in SequenceMatcher(None, words[0], words[1]).get_opcodes():
        for side, (tag, colour) in enumerate(_MARKS.items()):
            text = escape("".join(words[side][bounds[2 * side] : bounds[2 * side + 1]]))
            if text and change != "equal":
                text = f'<{tag} style="background:{colour};text-decoration:none">{text}</{tag}>'
            sides[side] += text
    return sides[0], sides[1]
