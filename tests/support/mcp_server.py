"""A small MCP server with one tool, `price`, whose answer names its shop.

As a program it serves stdio, and the shop is $SHOP. Over HTTP, that is the header X-Shop.
"""

import json
import os
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOOL = {
    "name": "price",
    "description": "Looks up an item's price.",
    "inputSchema": {"type": "object", "properties": {"item": {"type": "string"}}},
}


def answer(method, parameters, shop):
    if method == "initialize":
        return {
            "protocolVersion": parameters["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "shop", "version": "1"},
        }
    if method == "tools/list":
        return {"tools": [TOOL]}
    if method == "tools/call":
        text = f"{parameters['arguments']['item']} costs 7 at {shop}"
        return {"content": [{"type": "text", "text": text}]}
    return None


def reply_to(request, shop):
    result = answer(request["method"], request.get("params"), shop)
    unknown = {"error": {"code": -32601, "message": "Method not found"}}
    reply = {"result": result} if result else unknown
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply})


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body = reply_to(request, self.headers["X-Shop"]).encode() if "id" in request else b""
        self.send_response(200 if body else 202)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.send_error(405 if self.path == "/mcp" else 404)

    def log_message(self, *_):
        pass


@contextmanager
def over_http():
    """Gives its address, on loopback."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/mcp"
        finally:
            server.shutdown()


if __name__ == "__main__":
    for line in sys.stdin:
        if "id" in (message := json.loads(line)):
            print(reply_to(message, os.environ.get("SHOP")), flush=True)
