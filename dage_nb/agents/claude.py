"""Claude Code, through the event stream of its print mode."""

import tempfile
from collections.abc import Mapping
from typing import Any

from dage_nb.agents.program import Program, missing_program
from dage_nb.agents.protocol import AgentError, Request
from dage_nb.agents.stall import StallWatch
from dage_nb.agents.wording import api_fault, denied, instructions, main_argument

_WHO = "Claude Code"
_INSTALL = "Install it with `npm install -g @anthropic-ai/claude-code`, or choose another agent."
_KEY_FIX = "Check ANTHROPIC_API_KEY, or run `claude auth login`."
_WRITING_TOOLS = ("Write", "Edit", "MultiEdit", "NotebookEdit")
_SUBAGENT_TOOLS = ("Agent", "Task")  # these wait on a model, so they can stall
_TOKEN_KINDS = (
    "input_tokens",
    "output_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
)


class Claude:
    def __init__(self, model: str) -> None:
        self._model = model

    def problem(self, env: Mapping[str, str], model: str | None) -> str | None:
        return missing_program("claude", env, _INSTALL)

    async def run(self, request: Request) -> str:
        watch = StallWatch(request.env)
        session = _Session(request, watch)
        # A file, because skills can be longer than an argument may be.
        with tempfile.NamedTemporaryFile(prefix="dage-system-") as system:
            system.write(instructions(request).encode(errors="replace"))
            system.flush()
            argv = ["claude", "-p", "--output-format=stream-json", "--verbose"]
            argv += ["--include-partial-messages", "--no-session-persistence"]
            argv += [f"--append-system-prompt-file={system.name}", *_permissions(request)]
            if model := request.model or self._model:
                argv.append(f"--model={model}")
            # A leading slash would make the prompt a command.
            prompt = f"Task:\n{request.prompt}" if _is_command(request.prompt) else request.prompt
            await Program(_WHO, request).follow(argv, prompt, watch, session.take)
        return session.answer()


def _is_command(prompt: str) -> bool:
    return prompt.lstrip().startswith("/")


def _permissions(request: Request) -> list[str]:
    notes = request.notes.parent
    if request.read_only:
        return [
            "--permission-mode=dontAsk",
            "--tools=Read,Glob,Grep,Write",
            f"--allowedTools=Edit(/{notes}/**)",
            "--strict-mcp-config",
            "--setting-sources=user",  # the repository's hooks could write
            '--settings={"disableAllHooks": true}',
        ]
    if request.bypass_permissions:
        return ["--permission-mode=bypassPermissions"]
    return ["--permission-mode=acceptEdits", "--allowedTools=Bash", f"--add-dir={notes}"]


class _Session:
    def __init__(self, request: Request, watch: StallWatch) -> None:
        self._request, self._reporter, self._watch = request, request.reporter, watch
        self._result: dict[str, Any] = {}
        self._streaming = ""  # the id of the message that is arriving
        self._streamed: set[str] = set()
        self._counts: dict[tuple[str, str], int] = {}
        self._tokens = 0
        self._cost = 0.0

    def take(self, event: object) -> bool:
        match event:
            case {"type": "stream_event", "event": piece}:
                self._take_piece(piece)
            case {"type": "assistant", "message": {"id": str(id), "content": list(blocks)} as body}:
                self._count(id, body.get("usage"))
                for block in blocks:
                    self._take_block(block, streamed=id in self._streamed)
            case {"type": "user", "message": {"content": list(blocks)}}:
                for block in blocks:
                    self._take_block(block, streamed=True)
            case {"type": "system", "subtype": "api_retry", "attempt": int(attempt)}:
                fault = _fault(str(event.get("error")), event.get("error_status"))
                # One more try may renew a login. The other nine would only wait.
                if event.get("error_status") == 401 and attempt > 1:
                    raise fault
                self._reporter.log(f"{fault}; it is trying again\n")
            case {"type": "result"}:
                self._result = dict(event)
                self._settle_usage()
                return True
        return False

    def answer(self) -> str:
        result = self._result
        text = str(result.get("result") or "")
        if result.get("is_error") or result.get("subtype") != "success":
            cause = text or str(result.get("errors") or result.get("subtype"))
            raise _fault(cause, result.get("api_error_status"))
        if not self._request.read_only:
            for denial in result.get("permission_denials") or ():
                match denial:
                    case {"tool_name": tool, "tool_input": arguments} if tool in _WRITING_TOOLS:
                        raise denied(_WHO, f"{tool} {main_argument(arguments)}")
        return text

    def _take_piece(self, piece: object) -> None:
        match piece:
            case {"type": "message_start", "message": {"id": str(id)} as body}:
                self._streaming = id
                self._count(id, body.get("usage"))
            case {"type": "content_block_delta", "delta": {"text": str(text)}}:
                self._streamed.add(self._streaming)
                self._reporter.say(text)
            case {"type": "message_delta", "usage": usage}:
                self._count(self._streaming, usage)

    def _take_block(self, block: object, *, streamed: bool) -> None:
        match block:
            case {"type": "text", "text": str(text)}:
                self._reporter.say("\n" if streamed else f"{text}\n")
            case {"type": "tool_use", "id": str(call), "name": str(name), "input": arguments}:
                self._reporter.tool(name, main_argument(arguments))
                if name not in _SUBAGENT_TOOLS:
                    self._watch.tool_started(call)
            case {"type": "tool_result", "tool_use_id": str(call)}:
                self._watch.tool_ended(call)

    def _count(self, message: str, usage: object) -> None:
        """A message's counts come several times over, each time as totals so far."""
        if not isinstance(usage, dict):
            return
        added = 0
        for kind in _TOKEN_KINDS:
            count, before = usage.get(kind), self._counts.get((message, kind), 0)
            if isinstance(count, int) and count > before:
                self._counts[message, kind] = count
                added += count - before
        if added:
            self._tokens += added
            self._reporter.usage(added, None)

    def _settle_usage(self) -> None:
        """Cost comes only with the result."""
        match self._result.get("total_cost_usd"):
            case int(cost) | float(cost):
                self._reporter.usage(None, cost - self._cost)
                self._cost = cost


def _fault(message: str, status: object) -> AgentError:
    return api_fault(_WHO, message, status if isinstance(status, int) else None, key_fix=_KEY_FIX)
