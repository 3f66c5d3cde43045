"""Claude Code, through the event stream of its print mode."""

import base64
import contextlib
import json
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from dage_nb.agents import claude_tools, sessions
from dage_nb.agents.grants import out_of_budget, require_remainder, warn_of_denial
from dage_nb.agents.program import Program, missing_program
from dage_nb.agents.protocol import AgentError, Attachment, McpServer, PlainCall, Reply, Request
from dage_nb.agents.response_formats import Format, prompt_in, with_corrections
from dage_nb.agents.stall import StallWatch
from dage_nb.agents.structured import output_schema
from dage_nb.agents.wording import api_fault, brief, denied, instructions, main_argument

_WHO = "Claude Code"
_INSTALL = "Install it with `npm install -g @anthropic-ai/claude-code`, or choose another agent."
_KEY_FIX = "Check ANTHROPIC_API_KEY, or run `claude auth login`."
_SUBAGENT_TOOLS = ("Agent", "Task")  # these wait on a model, so they can stall
_TOKEN_KINDS = {  # as a message names them, and as the result does
    "input_tokens": "inputTokens",
    "output_tokens": "outputTokens",
    "cache_creation_input_tokens": "cacheCreationInputTokens",
    "cache_read_input_tokens": "cacheReadInputTokens",
}
_CACHE_READS, _OUTPUT = "cache_read_input_tokens", "output_tokens"
_SWITCHED_OFF_IN_A_PLAIN_CALL = (
    "CLAUDE_CODE_DISABLE_CLAUDE_MDS",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY",
    "CLAUDE_CODE_DISABLE_ATTACHMENTS",  # or "@name" in a row would bring in that file
)


class Claude:
    honours = frozenset({"tools", "mcp", "attachments", "session"})

    def __init__(self, model: str) -> None:
        self._model = model

    def problem(self, env: Mapping[str, str], model: str | None) -> str | None:
        return missing_program("claude", env, _INSTALL)

    def grant_problem(self, tools: Sequence[str], servers: Sequence[McpServer]) -> str | None:
        return claude_tools.tools_problem(_WHO, tools)

    async def run(self, request: Request) -> str:
        can_write_notes = claude_tools.may_write(request) and not output_schema(request.schema)
        preface = instructions(request, can_write_notes=can_write_notes)
        prompt = sessions.prompt_of(request)
        prompt = f"Task:\n{prompt}" if _is_command(prompt) else prompt
        with _file_flag("--append-system-prompt-file", preface) as system:
            return await self._converse(request, [system], prompt)

    async def complete(self, request: Request, call: PlainCall) -> Reply:
        """Runs it in an empty folder, with no tools, no memory and none of its own instructions."""
        env = {**request.env, **dict.fromkeys(_SWITCHED_OFF_IN_A_PLAIN_CALL, "1")}
        request = replace(request, cwd=request.notes.parent, env=env, tools=())
        form = Format.SCHEMA if output_schema(request.schema) else Format.TEXT
        prompt = with_corrections(prompt_in(form, request), call)
        text = {"type": "text", "text": " " * _is_command(prompt) + prompt}
        message = {"role": "user", "content": [*map(_attached, call.attachments), text]}
        line = json.dumps({"type": "user", "message": message}, ensure_ascii=False)
        with _file_flag("--system-prompt-file", request.system) as system:
            flags = [system, "--input-format=stream-json"]
            return Reply(await self._converse(request, flags, f"{line}\n"))

    async def _converse(self, request: Request, flags: list[str], stdin: str) -> str:
        # Work in the background would go on after the result, which is the end of the node.
        request = replace(request, env={**request.env, "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1"})
        shape, watch = output_schema(request.schema), StallWatch(request.env)
        session = _Session(request, watch)
        with contextlib.ExitStack() as files:
            argv = ["claude", "-p", "--output-format=stream-json", "--verbose"]
            argv += ["--include-partial-messages", *_session_flags(request)]
            argv += [*claude_tools.permission_flags(request), *flags]
            if request.mcp_servers:
                servers = claude_tools.mcp_config(request.mcp_servers)
                argv.append(files.enter_context(_file_flag("--mcp-config", servers)))
            require_remainder(request, _WHO)
            if (dollars := request.remainder().usd) is not None:
                argv.append(f"--max-budget-usd={dollars}")
            if model := request.model or self._model:
                argv.append(f"--model={model}")
            if shape:
                argv.append(f"--json-schema={shape.text}")
            await Program(_WHO, request).follow(argv, stdin, watch, session.take)
        answer = session.answer()
        sessions.keep(request, sessions.Session(session.id, sessions.folder_of(request)))
        return shape.unwrap(answer) if shape else answer


def _session_flags(request: Request) -> list[str]:
    flags = [] if request.keep_session else ["--no-session-persistence"]
    if earlier := sessions.earlier_session(request):
        # The snapshot of the system prompt names the earlier turn's folder and notes file.
        flags += [f"--resume={earlier.id}", "--fork-session", "--system-prompt-snapshot=off"]
    return flags


def _is_command(prompt: str) -> bool:
    """Whether a leading slash would make the prompt one of the program's commands."""
    return prompt.lstrip().startswith("/")


def _attached(file: Attachment) -> dict[str, object]:
    data = base64.b64encode(file.data).decode()
    source = {"type": "base64", "media_type": file.media_type, "data": data}
    return {
        "type": "image" if file.media_type.startswith("image/") else "document",
        "source": source,
    }


@contextlib.contextmanager
def _file_flag(flag: str, text: str) -> Iterator[str]:
    """A file, since skills can be too long for an argument, and a server's key is secret."""
    with tempfile.NamedTemporaryFile(prefix="dage-claude-") as file:
        file.write(text.encode(errors="replace"))
        file.flush()
        yield f"{flag}={file.name}"


class _Session:
    def __init__(self, request: Request, watch: StallWatch) -> None:
        self._request, self._reporter, self._watch = request, request.reporter, watch
        self._result: dict[Any, Any] = {}
        self._streaming = ""  # the id of the message that is arriving
        self._streamed: set[str] = set()
        self._counts: dict[tuple[str, str], int] = {}
        self._spent, self._cost = Counter[str](), 0.0  # the tokens are by kind
        self._calls: dict[str, tuple[str, object]] = {}  # those under way
        self._last_text, self._has_finished = "", False

    @property
    def id(self) -> str:
        return str(self._result.get("session_id") or "")

    def take(self, event: object) -> bool:
        match event:
            case {"subtype": "init", "tools": list(tools), "mcp_servers": list(servers)}:
                if lack := claude_tools.lacking(self._request, tools, servers):
                    raise AgentError(f"{_WHO} didn't get {lack}")
            case {"type": "stream_event", "event": piece}:
                self._take_piece(piece)
            case {"type": "assistant", "message": {"id": str(id), "content": list(blocks)} as body}:
                self._count(id, body.get("usage"))
                for block in blocks:
                    self._take_block(block, streamed=id in self._streamed)
            case {"type": "user", "message": {"content": list(blocks)}}:
                for block in blocks:
                    self._take_block(block, streamed=True)
                # It takes no cap on tokens. On dollars it stops by itself, and then gives its cost.
                tokens = self._request.remainder().tokens
                if tokens is not None and tokens <= 0 and not self._has_finished:
                    raise out_of_budget(_WHO)
            case {"subtype": "api_retry", "attempt": int(attempt), **retry}:
                fault = _fault(str(retry.get("error")), retry.get("error_status"))
                # One more try may renew a login. The other nine would only wait.
                if retry.get("error_status") == 401 and attempt > 1:
                    raise fault
                self._reporter.log(f"{fault}; it is trying again\n")
            case {"type": "result", **result}:
                self._result = _without_earlier_turns(result) if self._request.session else result
                self._settle_usage()
                return True
        return False

    def answer(self) -> str:
        result = self._result
        text = str(result.get("result") or "")
        if result.get("subtype") == "error_max_budget_usd":
            if not self._has_finished:
                raise out_of_budget(_WHO)
            text = self._last_text  # it says so even after its last reply, which is paid for
        elif result.get("is_error") or result.get("subtype") != "success":
            cause = text or str(result.get("errors") or result.get("subtype"))
            raise _fault(cause, result.get("api_error_status"))
        for denial in result.get("permission_denials") or ():
            match denial:
                case {"tool_name": tool, "tool_input": arguments}:
                    if tool in claude_tools.WRITING_TOOLS and not self._request.read_only:
                        raise denied(_WHO, f"{tool} {main_argument(arguments)}")
                    self._warn_of_denial(tool, arguments)
                case _:
                    self._reporter.warn(f"{_WHO} was denied something: {brief(str(denial))}")
        structured = result.get("structured_output")
        return text if structured is None else json.dumps(structured, ensure_ascii=False)

    def _warn_of_denial(self, tool: str, arguments: object) -> None:
        fix = claude_tools.denial_fix(self._request, tool)
        warn_of_denial(self._request, _WHO, f"{tool} {main_argument(arguments)}", fix)

    def _take_piece(self, piece: object) -> None:
        match piece:
            case {"type": "message_start", "message": {"id": str(id)} as body}:
                self._streaming, self._last_text, self._has_finished = id, "", False
                self._count(id, body.get("usage"))
            case {"type": "content_block_delta", "delta": {"text": str(text)}}:
                self._streamed.add(self._streaming)
                self._reporter.say(text)
                self._last_text += text
            case {"type": "message_delta", "usage": usage, **rest}:
                self._count(self._streaming, usage)
                match rest:
                    case {"delta": {"stop_reason": "end_turn"}}:
                        self._has_finished = not self._calls  # else it is a subagent's turn

    def _take_block(self, block: object, *, streamed: bool) -> None:
        match block:
            case {"type": "text", "text": str(text)}:
                self._reporter.say("\n" if streamed else f"{text}\n")
            case {"type": "tool_use", "id": str(call), "name": str(name), "input": arguments}:
                self._reporter.tool(name, main_argument(arguments))
                self._calls[call] = name, arguments
                if name == "StructuredOutput":
                    self._last_text = json.dumps(arguments, ensure_ascii=False)
                    self._has_finished = True
                if name not in _SUBAGENT_TOOLS:
                    self._watch.tool_started(call)
            case {"type": "tool_result", "tool_use_id": str(call), **rest}:
                self._watch.tool_ended(call)
                name, arguments = self._calls.pop(call, ("", None))
                self._has_finished = name == "StructuredOutput" and not rest.get("is_error")
                # A tool that was withheld is not among the result's denials.
                is_unknown = rest.get("is_error") and "No such tool" in str(rest.get("content"))
                if is_unknown and claude_tools.is_restricted(self._request):
                    self._warn_of_denial(name, arguments)

    def _count(self, message: str, usage: object) -> None:
        """A message's counts come several times over, each time as totals so far."""
        if not isinstance(usage, dict):
            return
        added = dict.fromkeys(_TOKEN_KINDS, 0)
        for kind in _TOKEN_KINDS:
            count, before = usage.get(kind), self._counts.get((message, kind), 0)
            if isinstance(count, int) and count > before:
                self._counts[message, kind] = count
                added[kind] = count - before
        self._spend(Counter(added))

    def _spend(self, more: Counter[str]) -> None:
        if tokens := more.total():
            self._spent += more
            self._reporter.usage(tokens, None, more[_CACHE_READS], output_tokens=more[_OUTPUT])

    def _settle_usage(self) -> None:
        """Only the result has the cost, and the tokens of requests that weren't streamed."""
        match self._result:
            case {"modelUsage": dict(models)}:
                totals = {
                    kind: sum(n for one in models.values() if isinstance(n := one.get(name), int))
                    for kind, name in _TOKEN_KINDS.items()
                }
                self._spend(Counter(totals) - self._spent)
        match self._result:
            case {"total_cost_usd": int(cost) | float(cost)}:
                self._reporter.usage(None, cost - self._cost)
                self._cost = cost


def _without_earlier_turns(result: dict[Any, Any]) -> dict[Any, Any]:
    """A fork's totals include what the session had spent before."""
    match result:
        case {"model_usage_since_last_result": dict(models)}:
            cost = sum(one.get("costUSD") or 0 for one in models.values())
            return {**result, "modelUsage": models, "total_cost_usd": cost}
    return result


def _fault(message: str, status: object) -> AgentError:
    return api_fault(_WHO, message, status if isinstance(status, int) else None, key_fix=_KEY_FIX)
