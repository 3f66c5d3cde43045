"""A board as messages for the browser (static/store.js reads them): all of it, or what changed."""

from time import time
from typing import Any

from msgspec import to_builtins

from dage_nb.dashboard.board import Board, Group
from dage_nb.dashboard.drawing import bare_svg, kind_of
from dage_nb.dashboard.summary import caption, counts_of, facts, summarise
from dage_nb.dashboard.text import both_ends, head

Message = dict[str, Any]
_MOST_FILES = 200


class Feed:
    def __init__(self, board: Board) -> None:
        self.board = board
        self._records: dict[str, Message] = {}
        self._drawings: dict[Group, str] = {}

    def changes(self) -> Message:
        board = self.board
        nodes: dict[str, Message | None] = {}
        logs = {}
        for name in board.touched:
            if not board.is_drawn(name):
                if self._records.pop(name, None):
                    nodes[name] = None
                continue
            old, new = self._records.get(name, {}), self._record(name)
            self._records[name] = new
            if changed := {key: new.get(key) for key in old | new if old.get(key) != new.get(key)}:
                nodes[name] = changed
            if name in board.transcripts:
                logs[name] = board.transcripts[name].report(whole=not old)
        drawings = {group: bare_svg(list(board.drawn[group].values())) for group in board.reshaped}
        self._drawings |= drawings
        board.touched.clear()
        board.reshaped.clear()
        return {
            "run": to_builtins(summarise(board)),
            "nodes": list(nodes.items()),
            "logs": list(logs.items()),
            "drawings": list(drawings.items()),
            "now": time(),
            "latest": board.latest,
        }

    def whole(self) -> Message:
        message = self.changes()
        transcripts = self.board.transcripts
        return message | {
            "whole": True,
            "nodes": list(self._records.items()),
            "logs": [(n, transcripts[n].report(True)) for n in self._records if n in transcripts],
            "drawings": list(self._drawings.items()),
        }

    def _record(self, name: str) -> Message:
        board = self.board
        node, limit = board.state.nodes[name], board.text_limit(name)
        info, end, change = node.info, node.end, node.change
        record: Message = {
            "type": info.type,
            "role": info.role,
            "kind": kind_of(info),
            "deps": list(info.deps),
            "parent": info.parent,
            "group": board.groups[name],
            "optional": info.optional,
            "status": node.status,
            "caption": caption(board, node),
            "facts": facts(node),
            "counts": counts_of(board, name),
            "started": node.started,
            "source": head(info.source, limit),
            "resolved": head(board.resolved.get(name, ""), limit),
        }
        if (forecast := board.forecasts.get(name)) and board.state.start is None:
            record |= {"reason": forecast.cause, "mark": "reusable" if forecast.reusable else ""}
        if change:
            record |= {
                "files": list(change.files[:_MOST_FILES]),
                "fileCount": len(change.files),
                "diff": head(change.diff, 3 * limit),
                "branch": change.branch,
            }
        if end:
            streamed = board.transcripts[name].ends_with
            output = "" if streamed(end.output, "stdout", "message") else end.output
            error = "" if streamed(end.error, "stderr") else end.error
            record |= {
                "ended": end.time,
                "reason": head(end.reason, 1000),
                "blockedBy": None if end.blocked_by == name else end.blocked_by,
                "mark": "reused" if end.reused else "replayed" if end.replayed else "",
                "output": both_ends(output, limit),
                "error": both_ends(error, limit),
            }
        return {key: value for key, value in record.items() if value}
