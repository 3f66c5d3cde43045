"""A Chat Completions endpoint on loopback that answers by a function. No model is behind it.

As a program, it answers every request after the given seconds, until its stdin is closed.
"""

import json
import sys
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

INPUT_TOKENS, OUTPUT_TOKENS = 7, 3


@dataclass
class Raw:
    """Any response. A body that is no text is sent as JSON."""

    status: int
    body: object = "refused"
    headers: dict = field(default_factory=dict)


@dataclass
class Text:
    text: str
    finish_reason: str | None = "stop"


def said(request):
    """The text of a request's first question."""
    return next(one["content"] for one in request["messages"] if one["role"] == "user")


class ChatEndpoint(ThreadingHTTPServer):
    """`answer(request)` gives a string, a `Text` or a `Raw`. Connections are kept alive."""

    request_queue_size = 256

    def __init__(self, answer=lambda request: "ok", *, keep_requests=True):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.answer, self.keep_requests = answer, keep_requests
        self.requests, self.times, self.connections = [], [], 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def process_request(self, request, client_address):
        self.connections += 1
        super().process_request(request, client_address)

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # a cancelled client hangs up
            super().handle_error(request, client_address)


def as_default_agent(monkeypatch, model):
    """The body of a fixture whose endpoint answers every node that names no back end."""
    with ChatEndpoint() as endpoint:
        monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
        monkeypatch.setenv("DAGE_AGENT", f"openai:{model}")
        yield endpoint


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = 1 << 16

    def do_POST(self):
        length = int(self.headers["Content-Length"])
        if len(data := self.rfile.read(length)) < length:
            raise ConnectionError
        request = json.loads(data)
        if self.server.keep_requests:
            self.server.requests.append(request)
            self.server.times.append(time.monotonic())
        reply = self.server.answer(request)
        if not isinstance(reply, Raw):
            reply = _completion(request, Text(reply) if isinstance(reply, str) else reply)
        body = (reply.body if isinstance(reply.body, str) else json.dumps(reply.body)).encode()
        self.send_response(reply.status)
        for name, value in {"Content-Type": "application/json", **reply.headers}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _completion(request, reply):
    streams = request.get("stream")
    message = {"role": "assistant", "content": reply.text}
    choice = {"delta" if streams else "message": message, "finish_reason": reply.finish_reason}
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
    body = {
        "id": "1",
        "created": 1,
        "model": request["model"],
        "object": "chat.completion.chunk" if streams else "chat.completion",
        "choices": [{"index": 0, **choice}],
        "usage": {**usage, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS},
    }
    if not streams:
        return Raw(200, body)
    events = f"data: {json.dumps(body)}\n\n" + "data: [DONE]\n\n" * bool(reply.finish_reason)
    return Raw(200, events, {"Content-Type": "text/event-stream"})


if __name__ == "__main__":

    def after_a_while(_):
        time.sleep(float(sys.argv[1]))
        return '{"label": "good"}'

    with ChatEndpoint(after_a_while, keep_requests=False) as endpoint:
        print(endpoint.url, flush=True)
        sys.stdin.read()
