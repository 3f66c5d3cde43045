"""Claude Code, through the event stream of its print mode."""

import json
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dage_nb.agents.program import Program, missing_program
from dage_nb.agents.protocol import AgentError, Request
from dage_nb.agents.stall import StallWatch
from dage_nb.agents.structured import output_schema
from dage_nb.agents.wording import api_fault, denied, instructions, main_argument

_WHO = "Claude Code"
_INSTALL = "Install it with `npm install -g @anthropic-ai/claude-code`, or choose another agent."
_KEY_FIX = "Check ANTHROPIC_API_KEY, or run `claude auth login`."
_WRITING_TOOLS = ("Write", "Edit", "MultiEdit", "NotebookEdit")
_SUBAGENT_TOOLS = ("Agent", "Task")  # these wait on a model, so they can stall
_TOKEN_KINDS = {  # as a message names them, and as the result does
    "input_tokens": "inputTokens",
    "output_tokens": "outputTokens",
    "cache_creation_input_tokens": "cacheCreationInputTokens",
    "cache_read_input_tokens": "cacheReadInputTokens",
}


class Claude:
    def __init__(self, model: str) -> None:
        self._model = model

    def problem(self, env: Mapping[str, str], model: str | None) -> str | None:
        return missing_program("claude", env, _INSTALL)

    async def run(self, request: Request) -> str:
        # Work in the background would go on after the result, which is the end of the node.
        request = replace(request, env={**request.env, "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1"})
        shape = output_schema(request.schema)
        preface = instructions(request, can_write_notes=not (request.read_only or shape))
        watch = StallWatch(request.env)
        session = _Session(request, watch)
        # A file, because skills can be longer than an argument may be.
        with tempfile.NamedTemporaryFile(prefix="dage-system-") as system:
            system.write(preface.encode(errors="replace"))
            system.flush()
            argv = ["claude", "-p", "--output-format=stream-json", "--verbose"]
            argv += ["--include-partial-messages", "--no-session-persistence"]
            argv += [f"--append-system-prompt-file={system.name}", *_permissions(request)]
            if model := request.model or self._model:
                argv.append(f"--model={model}")
            if shape:
                argv.append(f"--json-schema={shape.text}")
            # A leading slash would make the prompt a command.
            prompt = f"Task:\n{request.prompt}" if _is_command(request.prompt) else request.prompt
            await Program(_WHO, request).follow(argv, prompt, watch, session.take)
        return shape.unwrap(session.answer()) if shape else session.answer()


def _is_command(prompt: str) -> bool:
    return prompt.lstrip().startswith("/")


def _permissions(request: Request) -> list[str]:
    if request.read_only:
        # No Write, not even for notes: an allow rule in the user's settings would widen it.
        return [
            "--permission-mode=dontAsk",
            "--tools=Read,Glob,Grep",
            "--strict-mcp-config",
            "--setting-sources=user",  # they may hold the login; the repository's can run commands
            '--settings={"disableAllHooks": true}',
        ]
    if request.bypass_permissions:
        return ["--permission-mode=bypassPermissions"]
    notes = request.notes.parent
    return ["--permission-mode=acceptEdits", "--allowedTools=Bash", f"--add-dir={notes}"]


class _Session:
    def __init__(self, request: Request, watch: StallWatch) -> None:
        self._request, self._reporter, self._watch = request, request.reporter, watch
        self._result: dict[Any, Any] = {}
        self._streaming = ""  # the id of the message that is arriving
        self._streamed: set[str] = set()
        self._counts: dict[tuple[str, str], int] = {}
        self._tokens, self._cost = 0, 0.0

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
            case {"subtype": "api_retry", "attempt": int(attempt), **retry}:
                fault = _fault(str(retry.get("error")), retry.get("error_status"))
                # One more try may renew a login. The other nine would only wait.
                if retry.get("error_status") == 401 and attempt > 1:
                    raise fault
                self._reporter.log(f"{fault}; it is trying again\n")
            case {"type": "result", **result}:
                self._result = result
                self._settle_usage()
                return True
        return False

    def answer(self) -> str:
        result = self._result
        text = str(result.get("result") or "")
        if result.get("is_error") or result.get("subtype") != "success":
            cause = text or str(result.get("errors") or result.get("subtype"))
            raise _fault(cause, result.get("api_error_status"))
        for denial in result.get("permission_denials") or ():
            match denial:
                case {"tool_name": tool, "tool_input": arguments}:
                    action = f"{tool} {main_argument(arguments)}"
                    if tool in _WRITING_TOOLS and not self._request.read_only:
                        raise denied(_WHO, action)
                    self._reporter.log(f"{_WHO} was denied {action}\n")
        structured = result.get("structured_output")
        return text if structured is None else json.dumps(structured, ensure_ascii=False)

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
        self._spend(added)

    def _spend(self, tokens: int) -> None:
        if tokens > 0:
            self._tokens += tokens
            self._reporter.usage(tokens, None)

    def _settle_usage(self) -> None:
        """Only the result has the cost, and the tokens of requests that weren't streamed."""
        match self._result:
            case {"modelUsage": dict(models)}:
                counts = (
                    usage.get(kind) for usage in models.values() for kind in _TOKEN_KINDS.values()
                )
                total = sum(count for count in counts if isinstance(count, int))
                self._spend(total - self._tokens)
        match self._result:
            case {"total_cost_usd": int(cost) | float(cost)}:
                self._reporter.usage(None, cost - self._cost)
                self._cost = cost


def _fault(message: str, status: object) -> AgentError:
    return api_fault(_WHO, message, status if isinstance(status, int) else None, key_fix=_KEY_FIX)
