"""A model API on loopback that follows a script. No model is behind it.

It speaks Anthropic Messages, OpenAI Chat Completions and OpenAI Responses, all streamed:

    with ScriptedApi(Call("Write", {"file_path": path, "content": "42"}), Say("Done.")) as api:
        env = claude_env(api, home)  # from support.agent_programs
"""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

INPUT_TOKENS, OUTPUT_TOKENS = 100, 20
TOKENS_PER_REPLY = INPUT_TOKENS + OUTPUT_TOKENS


@dataclass
class Say:
    text: str
    cache_reads: int = 0  # of its input tokens


@dataclass
class Call:
    tool: str
    arguments: dict | str  # text is sent as it is, as Codex's apply_patch wants
    cache_reads: int = 0
    namespace: str | None = None  # of an MCP server's tool, for Codex

    @property
    def text(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass
class Fail:
    status: int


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
    """Answers each request with the next step. The last step repeats."""

    def __init__(self, *steps):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.steps = list(steps)
        self.requests = []  # their bodies
        self.headers = []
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
        dialect = _DIALECTS.get(self.path.partition("?")[0])
        if dialect is None:
            return self.send_error(404)
        number, step = self.server.next_step(body, self.headers)
        if isinstance(step, Fail):
            return self._fail(step.status)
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
        if dialect is _chat:
            self.wfile.write(b"data: [DONE]\n\n")

    def _fail(self, status):
        kind, message = _ERRORS[status]
        body = json.dumps({"type": "error", "error": {"type": kind, "message": message}}).encode()
        self.send_response(status)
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
    cached = getattr(step, "cache_reads", 0)
    usage = {"input_tokens": INPUT_TOKENS - cached, "output_tokens": 1}
    usage["cache_read_input_tokens"] = cached
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": model}
    yield {"type": "message_start", "message": {**message, "content": [], "usage": usage}}
    if isinstance(step, Say):
        block, stop = {"type": "text", "text": ""}, "end_turn"
        deltas = [{"type": "text_delta", "text": half} for half in _halves(step.text)]
    else:
        stop = "tool_use"
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": step.tool, "input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": step.text}]
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    for delta in deltas:
        yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    usage = {"output_tokens": OUTPUT_TOKENS}
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}
    yield {"type": "message_stop"}


def _chat(step, number, model):
    head = {"id": f"chat_{number}", "object": "chat.completion.chunk", "created": 1, "model": model}

    def chunk(delta, finish=None):
        return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield chunk({"role": "assistant"})
    if isinstance(step, Say):
        yield from (chunk({"content": half}) for half in _halves(step.text))
        yield chunk({}, "stop")
    else:
        function = {"name": step.tool, "arguments": step.text}
        call = {"index": 0, "id": f"call_{number}", "type": "function", "function": function}
        yield chunk({"tool_calls": [call]})
        yield chunk({}, "tool_calls")
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
    usage["prompt_tokens_details"] = {"cached_tokens": step.cache_reads}
    yield {**head, "choices": [], "usage": {**usage, "total_tokens": TOKENS_PER_REPLY}}


def _responses(step, number, model):
    response = {"id": f"resp_{number}", "object": "response", "model": model}
    yield {"type": "response.created", "response": response}
    if isinstance(step, Say):
        content = [{"type": "output_text", "text": step.text}]
        item = {"type": "message", "role": "assistant", "id": f"msg_{number}", "content": content}
    else:
        item = {"call_id": f"call_{number}", "name": step.tool, "namespace": step.namespace}
        if isinstance(step.arguments, str):
            item |= {"type": "custom_tool_call", "input": step.arguments}
        else:
            item |= {"type": "function_call", "arguments": step.text}
    yield {"type": "response.output_item.done", "output_index": 0, "item": item}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    usage["total_tokens"] = TOKENS_PER_REPLY
    usage["input_tokens_details"] = {"cached_tokens": step.cache_reads}
    yield {"type": "response.completed", "response": {**response, "usage": usage}}


_DIALECTS = {"/v1/messages": _messages, "/v1/chat/completions": _chat, "/v1/responses": _responses}
