"""A board as messages for the browser (static/store.js reads them): all of it, or what changed."""

from itertools import islice
from time import time
from typing import Any

from msgspec import to_builtins

from dage_nb.dashboard.board import Board, Group
from dage_nb.dashboard.drawing import bare_svg, kind_of
from dage_nb.dashboard.labels import shortened
from dage_nb.dashboard.reading import answers_in_prose, may_be_json
from dage_nb.dashboard.rendering import markdown_html
from dage_nb.dashboard.searches import search_record
from dage_nb.dashboard.summary import caption, counts_of, expected_end, facts, mark_of, summarise
from dage_nb.dashboard.text import as_on_screen, both_ends, dotted, head

Message = dict[str, Any]
_MOST_WATCHED = 8  # running nodes that are reported even if they are not drawn
_CELL_CHARACTERS = 200
# Answers that are rendered unasked, since a kernel that a cell blocks can't be asked.
_MOST_RENDERED, _LONGEST_RENDERED = 50, 120_000


class Feed:
    def __init__(self, board: Board) -> None:
        self.board = board
        self._records: dict[str, Message] = {}
        self._drawings: dict[Group, tuple[str, dict[str, str]]] = {}
        self._questions: list[Message] | None = None
        self._answers: dict[str, tuple[str, str]] = {}

    def changes(self) -> Message:
        board = self.board
        watched = dict.fromkeys(islice(board.having["running"], _MOST_WATCHED))
        nodes: dict[str, Message | None] = {}
        logs, rows = {}, []
        for name in board.touched | {n: None for n in watched if n not in self._records}:
            if name not in board.groups:
                rows.append([name])
            elif board.groups[name] is not None:
                rows.append(self._row(name))
            if not (board.is_drawn(name) or name in watched):
                if self._records.pop(name, None):
                    nodes[name] = None
                continue
            old, new = self._records.get(name, {}), self._record(name)
            self._records[name] = new
            if changed := {key: new.get(key) for key in old | new if old.get(key) != new.get(key)}:
                nodes[name] = changed
            # An empty one clears the log of a node that has been added anew.
            if not board.transcripts[name].is_empty or (old and new["status"] == "pending"):
                logs[name] = board.transcripts[name].report(whole=not old)
        drawings = {group: self._drawing(group) for group in board.reshaped}
        self._drawings |= drawings
        board.touched.clear()
        board.reshaped.clear()
        run = to_builtins(summarise(board))
        start = board.state.start
        run["hasCells"] = not start or (".ipynb" in start.flow and bool(start.command))
        if run["questions"] == self._questions:  # one may hold a long answer
            del run["questions"]
        self._questions = run.get("questions", self._questions)
        return {
            "run": run,
            "nodes": list(nodes.items()),
            "logs": list(logs.items()),
            "rows": rows,
            "drawings": list(drawings.items()),
            "now": time(),
            "latest": board.latest,
        }

    def whole(self, changes: Message | None = None) -> Message:
        """Give it the `changes` that were just taken, if any."""
        board = self.board
        message = changes or self.changes()
        logs = ((name, board.transcripts[name]) for name in self._records)
        return message | {
            "whole": True,
            "run": message["run"] | {"questions": self._questions},
            "nodes": list(self._records.items()),
            "logs": [(name, log.report(True)) for name, log in logs if not log.is_empty],
            "rows": [self._row(name) for members in board.members.values() for name in members],
            "drawings": list(self._drawings.items()),
        }

    def _drawing(self, group: Group) -> tuple[str, dict[str, str]]:
        nodes = list(self.board.drawn[group].values())
        return bare_svg(nodes), shortened([node.name for node in nodes])

    def _row(self, name: str) -> list[Any]:
        """A line of its group's table. static/store.js names the fields."""
        node = self.board.state.nodes[name]
        end, said = node.end, ""
        if end:
            said = end.output if end.status == "success" else end.reason
            said = head(as_on_screen(said[: 2 * _CELL_CHARACTERS]), _CELL_CHARACTERS)
        return [
            name,
            self.board.groups[name],
            node.status,
            head(dotted(node.info.variant, node.info.item), _CELL_CHARACTERS),
            said,
            node.started and round(node.started + node.waited, 3),  # for the time that it took
            end and round(end.time, 3),
            node.tokens,
            node.cost_usd,
            mark_of(node),
        ]

    def _record(self, name: str) -> Message:
        board = self.board
        node, limit = board.state.nodes[name], board.text_limit(name)
        info, end, change = node.info, node.end, node.change
        record: Message = {
            "type": info.type,
            "role": info.role,
            "kind": kind_of(info),
            "expands": info.expands,
            "item": dotted(info.variant, info.item),
            "prose": answers_in_prose(info),
            "deps": list(info.deps),
            "parent": info.parent,
            "group": board.groups[name],
            "optional": info.optional,
            "status": node.status,
            "caption": caption(board, node),
            "facts": facts(node),
            "counts": counts_of(board, name),
            "due": expected_end(board, node),
            "started": node.started,
            "source": head(info.source, limit),
            "resolved": head(board.resolved.get(name, ""), limit),
        }
        if (forecast := board.forecasts.get(name)) and board.state.start is None:
            record |= {"reason": forecast.cause, "mark": "reusable" if forecast.reusable else ""}
        if name in board.state.searches or name in board.state.scores:
            record |= search_record(board.state, name)
        if change:
            record |= {"fileCount": len(change.files), "changed": change.time}
            record |= {"branch": change.branch, "aside": change.aside}
        if end:
            streamed = board.transcripts[name].ends_with
            is_json = may_be_json(end.output)
            has_tab = end.output and (is_json or record["prose"])
            repeated = not has_tab and streamed(end.output, "stdout", "message")
            output = "" if repeated else end.output
            error = "" if streamed(end.error, "stderr") else end.error
            record |= {
                "ended": end.time,
                "reason": head(end.reason, 1000),
                "blockedBy": None if end.blocked_by == name else end.blocked_by,
                "mark": mark_of(node),
                "resultTab": has_tab and ("Answer" if record["prose"] else "Result"),
                "output": output[:limit],
                "outputIsCut": len(output) > limit,
                "error": both_ends(error, limit),
            }
            if has_tab and not is_json and record["group"] is None:
                record["answer"] = self._rendered(name, output)
        return {key: value for key, value in record.items() if value}

    def _rendered(self, name: str, answer: str) -> str:
        if self._answers.get(name, ("", ""))[0] is not answer:
            if len(self._answers) >= _MOST_RENDERED or len(answer) > _LONGEST_RENDERED:
                return ""
            self._answers[name] = answer, markdown_html(answer)
        return self._answers[name][1]
