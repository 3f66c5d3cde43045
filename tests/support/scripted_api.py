"""A model API on loopback that follows a script. No model is behind it.

It speaks Anthropic Messages, OpenAI Chat Completions and OpenAI Responses, all streamed:

    with ScriptedApi(Call("Write", {"file_path": path, "content": "42"}), Say("Done.")) as api:
        env = claude_env(api, home)  # from support.agent_programs
"""

import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

INPUT_TOKENS, OUTPUT_TOKENS = 100, 20
TOKENS_PER_REPLY = INPUT_TOKENS + OUTPUT_TOKENS


@dataclass
class Say:
    text: str
    cache_reads: int = 0  # of its input tokens
    ending: str | None = "stop"  # as Chat Completions says it. With None, the stream just ends.
    reasoning: str = ""
    input_tokens: int = INPUT_TOKENS
    cache_writes: int = 0
    uncounted_tokens: int = 0  # that Chat Completions has only in its total
    fingerprint: str | None = None  # of a Chat Completions server
    error: dict | None = None  # comes in place of the ending
    pause: float = 0  # seconds of silence before its text, over Responses


@dataclass
class Call:
    tool: str
    arguments: dict | str  # text is sent as it is, as Codex's apply_patch wants
    cache_reads: int = 0
    namespace: str | None = None  # of an MCP server's tool, for Codex
    ending, reasoning, input_tokens, cache_writes, error = "tool_calls", "", INPUT_TOKENS, 0, None

    @property
    def text(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass
class Fail:
    status: int
    error: dict | None = None
    headers: dict = field(default_factory=dict)


@dataclass
class Stall:
    """Begins a reply, and never ends it."""


@dataclass
class HangUp:
    """Begins a reply, and drops the connection."""


_ERRORS = {
    400: ("invalid_request_error", "The request is malformed"),
    401: ("authentication_error", "Invalid API key"),
    429: ("rate_limit_error", "Rate limit reached"),
    500: ("api_error", "Internal server error"),
}


class ScriptedApi(ThreadingHTTPServer):
    """Answers each request with the next step. The last step repeats. A function gives one."""

    def __init__(self, *steps):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.steps = list(steps)
        self.requests = []  # their bodies
        self.headers, self.paths = [], []
        self.closing = threading.Event()
        self._lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def heard(self, index=-1):
        """One request as text, to search."""
        return json.dumps(self.requests[index], ensure_ascii=False)

    def next_step(self, body, headers):
        with self._lock:
            self.requests.append(body)
            self.headers.append(headers)
            return len(self.requests), self.steps.pop(0) if self.steps[1:] else self.steps[0]

    def handle_error(self, request, client_address):
        """Agents hang up whenever they are cancelled."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        dialect = _DIALECTS.get(self.path.partition("?")[0].rpartition("/")[2])
        if dialect is None:
            return self.send_error(404)
        self.server.paths.append(self.path)
        number, step = self.server.next_step(body, self.headers)
        step = step(body) if callable(step) else step
        if isinstance(step, Fail):
            return self._fail(step)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        if isinstance(step, HangUp):
            self.send_header("Content-Length", "100000")
        self.end_headers()
        for event in dialect(step, number, body["model"]):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
            if isinstance(step, Stall):
                self.server.closing.wait()
            if isinstance(step, Stall | HangUp):
                return
            if event.get("type") == "response.created":
                time.sleep(getattr(step, "pause", 0))
        if dialect is _chat:
            self.wfile.write(b"data: [DONE]\n\n")

    def _fail(self, step):
        error = step.error or dict(zip(("type", "message"), _ERRORS[step.status], strict=True))
        body = json.dumps({"type": "error", "error": error}).encode()
        self.send_response(step.status)
        for name, value in step.headers.items():
            self.send_header(name, value)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _messages(step, number, model):
    """The events of Anthropic's Messages API, as its SDK's `RawMessageStreamEvent` types them."""
    step = step if isinstance(step, Say | Call) else Say("")
    cached = {"cache_read_input_tokens": step.cache_reads}
    cached["cache_creation_input_tokens"] = step.cache_writes
    usage = {"input_tokens": step.input_tokens - sum(cached.values()), "output_tokens": 1, **cached}
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": model}
    yield {"type": "message_start", "message": {**message, "content": [], "usage": usage}}
    if isinstance(step, Say):
        deltas = [{"type": "text_delta", "text": half} for half in _halves(step.text)]
        blocks = [({"type": "text", "text": ""}, deltas)]
    else:
        call = {"type": "tool_use", "id": f"toolu_{number}", "name": step.tool, "input": {}}
        blocks = [(call, [{"type": "input_json_delta", "partial_json": step.text}])]
    if step.reasoning:
        thought = {"type": "thinking", "thinking": "", "signature": "s"}
        blocks.insert(0, (thought, [{"type": "thinking_delta", "thinking": step.reasoning}]))
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    if step.error:
        yield {"type": "error", "error": {**step.error, "type": "api_error"}}
    elif step.ending:
        delta = {"stop_reason": _ANTHROPIC_ENDINGS.get(step.ending, step.ending)}
        yield {"type": "message_delta", "delta": delta, "usage": {"output_tokens": OUTPUT_TOKENS}}
        yield {"type": "message_stop"}


def _chat(step, number, model):
    """The chunks of Chat Completions, as `ChatCompletionChunk` in OpenAI's SDK types them."""
    step = step if isinstance(step, Say | Call) else Say("")
    head = {"id": f"chat_{number}", "object": "chat.completion.chunk", "created": 1, "model": model}
    head["system_fingerprint"] = getattr(step, "fingerprint", None)

    def chunk(delta, finish=None):
        return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield chunk({"role": "assistant"})
    if step.reasoning:
        yield chunk({"reasoning_content": step.reasoning})
    if isinstance(step, Say):
        yield from (chunk({"content": half}) for half in _halves(step.text))
    else:
        function = {"name": step.tool, "arguments": step.text}
        call = {"index": 0, "id": f"call_{number}", "type": "function", "function": function}
        yield chunk({"tool_calls": [call]})
    if step.error:
        yield {"error": step.error}
    elif step.ending:
        yield chunk({}, step.ending)
        usage = {"prompt_tokens": step.input_tokens, "completion_tokens": OUTPUT_TOKENS}
        usage["total_tokens"] = sum(usage.values()) + getattr(step, "uncounted_tokens", 0)
        yield {**head, "choices": [], "usage": {**usage, "prompt_tokens_details": _cache_of(step)}}


def _responses(step, number, model):
    """The events of the Responses API, as `ResponseStreamEvent` in OpenAI's SDK types them."""
    step = step if isinstance(step, Say | Call) else Say("")
    response = {"id": f"resp_{number}", "object": "response", "model": model, "created_at": 1}
    response["output"] = []
    yield {"type": "response.created", "response": response}
    if step.reasoning:
        place = {"item_id": f"rs_{number}", "output_index": 0, "summary_index": 0}
        thought = {"type": "reasoning", "id": f"rs_{number}", "summary": []}
        yield {"type": "response.output_item.added", "output_index": 0, "item": thought}
        yield {"type": "response.reasoning_summary_text.delta", "delta": step.reasoning, **place}
    if isinstance(step, Say):
        item = {"type": "message", "role": "assistant", "id": f"msg_{number}", "content": []}
        yield {"type": "response.output_item.added", "output_index": 0, "item": item}
        place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
        yield {"type": "response.output_text.delta", "delta": step.text, **place}
        item = {**item, "content": [{"type": "output_text", "text": step.text, "annotations": []}]}
    else:
        item = {"call_id": f"call_{number}", "name": step.tool, "namespace": step.namespace}
        if isinstance(step.arguments, str):
            item |= {"type": "custom_tool_call", "input": step.arguments}
        else:
            item |= {"type": "function_call", "id": f"fc_{number}", "arguments": step.text}
        yield {"type": "response.output_item.added", "output_index": 0, "item": item}
    yield {"type": "response.output_item.done", "output_index": 0, "item": item}
    usage = {"input_tokens": step.input_tokens, "output_tokens": OUTPUT_TOKENS}
    usage["total_tokens"] = step.input_tokens + OUTPUT_TOKENS
    response = {**response, "usage": {**usage, "input_tokens_details": _cache_of(step)}}
    if step.error:
        error = {"code": step.error["type"], "message": step.error["message"]}
        yield {"type": "response.failed", "response": {**response, "error": error}}
    elif step.ending in ("stop", "tool_calls"):
        yield {"type": "response.completed", "response": {**response, "status": "completed"}}
    elif step.ending:
        why = {"reason": "max_output_tokens" if step.ending == "length" else step.ending}
        response |= {"status": "incomplete", "incomplete_details": why}
        yield {"type": "response.incomplete", "response": response}


def _cache_of(step):
    return {"cached_tokens": step.cache_reads, "cache_write_tokens": step.cache_writes}


_ANTHROPIC_ENDINGS = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "refusal",
}
_DIALECTS = {"messages": _messages, "completions": _chat, "responses": _responses}
