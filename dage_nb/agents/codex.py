"""The Codex CLI, through the event stream of `codex exec`."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from dage_nb.agents.program import Program, missing_program
from dage_nb.agents.protocol import AgentError, Request
from dage_nb.agents.stall import StallWatch
from dage_nb.agents.structured import OutputSchema, output_schema
from dage_nb.agents.wording import api_fault, brief, denied, instructions

_WHO = "Codex"
_INSTALL = "Install it with `npm install -g @openai/codex`, or choose another agent."
_KEY_FIX = "Check its API key, or run `codex login`."
_MOUNT_POINTS = (".agents", ".aws", ".codex", ".git")


class Codex:
    def __init__(self, model: str) -> None:
        self._model = model

    def problem(self, env: Mapping[str, str], model: str | None) -> str | None:
        return missing_program("codex", env, _INSTALL)

    async def run(self, request: Request) -> str:
        argv = ["codex", "exec", "--json", "--ephemeral", "--skip-git-repo-check"]
        argv += _permissions(request)
        if model := request.model or self._model:
            argv.append(f"--model={model}")
        shape = output_schema(request.schema)
        shape = shape if shape and shape.is_closed else None  # Codex always asks for strict mode
        # Its read-only sandbox can't make an exception for the notes file.
        preface = instructions(request, can_write_notes=not (request.read_only or shape))
        watch = StallWatch(request.env)
        turn = _Turn(request, watch)
        with _without_litter(request.cwd), _schema_flags(shape) as flags:
            await Program(_WHO, request).follow(
                [*argv, *flags, "-"], f"{preface}\n\n{request.prompt}", watch, turn.take
            )
        return shape.unwrap(turn.answer()) if shape else turn.answer()


def _permissions(request: Request) -> list[str]:
    if request.read_only:
        return ["--sandbox=read-only"]
    if request.bypass_permissions:
        return ["--dangerously-bypass-approvals-and-sandbox"]
    return ["--sandbox=workspace-write", f"--add-dir={request.notes.parent}"]


@contextlib.contextmanager
def _schema_flags(shape: OutputSchema | None) -> Iterator[list[str]]:
    if not shape:
        yield []
        return
    with tempfile.NamedTemporaryFile("w", prefix="dage-schema-") as file:
        print(shape.text, file=file, flush=True)
        yield [f"--output-schema={file.name}"]


@contextlib.contextmanager
def _without_litter(workspace: Path) -> Iterator[None]:
    """Its sandbox makes empty folders to mount over, and leaves them when it is stopped."""
    absent = [workspace / name for name in _MOUNT_POINTS if not os.path.lexists(workspace / name)]
    try:
        yield
    except BaseException:
        for path in absent:
            with contextlib.suppress(OSError):
                path.rmdir()
        raise


class _Turn:
    def __init__(self, request: Request, watch: StallWatch) -> None:
        self._request, self._reporter, self._watch = request, request.reporter, watch
        self._message = ""
        self._fault: AgentError | None = None
        self._unwritten: set[str] = set()

    def take(self, event: object) -> bool:
        match event:
            case {"type": "item.started", "item": {"id": str(call)} as item}:
                if tool := _tool_call(item):
                    self._reporter.tool(tool[0], brief(tool[1]))
                    self._watch.tool_started(call)
            case {"type": "item.completed", "item": {"id": str(call)} as item}:
                self._watch.tool_ended(call)
                self._take_completed(item)
            case {"type": "error", "message": str(message)}:
                # It would try a bad key five more times. One more may renew a login.
                if "status 401" in message and self._fault:
                    raise _fault(message)
                self._fault = _fault(message) if "status 401" in message else None
                self._reporter.log(f"{_WHO}: {brief(message)}\n")
            case {"type": "turn.failed", "error": {"message": str(message)}}:
                self._fault = _fault(message)
                return True
            case {"type": "turn.completed", **rest}:
                self._fault = None
                match rest.get("usage"):
                    case {"input_tokens": int(read), "output_tokens": int(written)}:
                        self._reporter.usage(read + written, None)
                return True
        return False

    def answer(self) -> str:
        if self._fault:
            raise self._fault
        if self._unwritten and not self._request.read_only:
            raise denied(_WHO, f"apply_patch {', '.join(sorted(self._unwritten))}")
        return self._message

    def _take_completed(self, item: object) -> None:
        match item:
            case {"type": "agent_message", "text": str(text)}:
                self._message = text
                self._reporter.say(f"{text}\n")
            case {"type": "file_change", "changes": list(changes), "status": "completed"}:
                self._unwritten.difference_update(_paths(changes))
            case {"type": "file_change", "changes": list(changes)}:
                self._unwritten.update(_paths(changes))
            case {"type": "error", "message": str(message)}:
                self._reporter.log(f"{_WHO}: {brief(message)}\n")


def _tool_call(item: object) -> tuple[str, str] | None:
    match item:
        case {"type": "command_execution", "command": str(command)}:
            return "shell", command
        case {"type": "file_change", "changes": list(changes)}:
            return "apply_patch", ", ".join(_paths(changes))
        case {"type": "mcp_tool_call", "server": str(server), "tool": str(tool)}:
            return tool, server
        case {"type": "web_search", "query": str(query)}:
            return "web_search", query
    return None


def _paths(changes: list[object]) -> list[str]:
    return [str(change.get("path")) for change in changes if isinstance(change, dict)]


def _fault(message: str) -> AgentError:
    return api_fault(_WHO, message, key_fix=_KEY_FIX)
