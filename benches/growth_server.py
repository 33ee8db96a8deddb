"""An MCP server that lists whatever a file holds at the moment, on stdio or, given a port, over HTTP.

It sends the file without parsing it, so that it takes little of the machine.
"""

import json
import sys
from pathlib import Path

HANDSHAKE = {
    "protocolVersion": "2025-06-18",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "big", "version": "1"},
}
ANSWER = {"content": [{"type": "text", "text": json.dumps({"id": "A-1042", "total": 12})}]}


def respond(text: bytes) -> bytes:
    """The response to a message, which is empty for a notification."""
    request = json.loads(text)
    if "id" not in request:
        return b""
    match request["method"]:
        case "tools/list":
            outcome = b'"result":{"tools":' + Path(sys.argv[1]).read_bytes() + b"}"
        case "initialize" | "tools/call" as method:
            outcome = b'"result":' + json.dumps(HANDSHAKE if method == "initialize" else ANSWER).encode()
        case _:
            outcome = b'"error":{"code":-32601,"message":"Method not found"}'
    return b'{"jsonrpc":"2.0","id":%s,%s}\n' % (json.dumps(request["id"]).encode(), outcome)


def serve_http(port: int) -> None:
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            body = respond(self.rfile.read(int(self.headers["content-length"])))
            self.send_response_only(200 if body else 202)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()


if __name__ == "__main__":
    if len(sys.argv) > 2:
        serve_http(int(sys.argv[2]))
    for line in sys.stdin.buffer:
        sys.stdout.buffer.write(respond(line))
        sys.stdout.buffer.flush()
