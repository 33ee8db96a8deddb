"""The MCP server behind the gateway in its benchmark, on stdio or on streamable HTTP with no sessions."""

import argparse
import asyncio
import json
import sys
from contextlib import suppress
from pathlib import Path

from gateway_shapes import EXPORT_TOOLS, export
from rig import ORDER, Json

REVISION = "2025-06-18"


class Shop:
    """Has `tools` tools that each find an order, and that fail while the file `outage` exists."""

    def __init__(self, tools: int, outage: Path | None, resources: int) -> None:
        self.outage = outage
        self.resources = [{"uri": f"shop://orders/{n}", "name": f"Order {n}"} for n in range(resources)]
        self.tools = [
            {
                "name": f"find_order_{n}",
                "description": f"Finds an order of branch {n} by its number.",
                "inputSchema": {
                    "type": "object",
                    "required": ["number"],
                    "properties": {
                        "number": {"type": "integer", "description": f"Its number at branch {n}."},
                        "copies": {"type": "integer", "description": "How many times to repeat its lines."},
                    },
                },
                "annotations": {"readOnlyHint": True},
            }
            for n in range(tools)
        ]

    def find_order(self, arguments: Json) -> Json:
        if self.outage and self.outage.exists():
            return {"isError": True, "content": [{"type": "text", "text": "database error: connection refused"}]}
        lines = [*ORDER["lines"]] * arguments.get("copies", 1)
        order = ORDER | {"id": arguments["number"], "lines": lines}
        return {"content": [{"type": "text", "text": json.dumps(order)}]}

    def respond(self, text: bytes) -> bytes:
        """The response to a message, which is empty for a notification."""
        request = json.loads(text)
        if "id" not in request:
            return b""
        response: Json = {"jsonrpc": "2.0", "id": request["id"]}
        match request["method"]:
            case "tools/call" if request["params"]["name"] in EXPORT_TOOLS:
                result = export(**request["params"]["arguments"])
                return b'{"jsonrpc":"2.0","id":%b,"result":%b}' % (json.dumps(request["id"]).encode(), result)
            case "resources/list":
                response["result"] = {"resources": self.resources}
            case "resources/read":
                response["result"] = {"contents": [{"uri": request["params"]["uri"], "text": json.dumps(ORDER)}]}
            case "tools/call":
                response["result"] = self.find_order(request["params"]["arguments"])
            case "tools/list":
                response["result"] = {"tools": self.tools}
            case "initialize":
                info = {"name": "shop", "version": "1"}
                capabilities: Json = {"tools": {}} | ({"resources": {}} if self.resources else {})
                response["result"] = {"protocolVersion": REVISION, "capabilities": capabilities, "serverInfo": info}
            case "ping":
                response["result"] = {}
            case _:
                response["error"] = {"code": -32601, "message": "Method not found"}
        return json.dumps(response).encode()

    async def serve_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(EOFError, OSError):
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().lower().strip().split("\r\n")
                headers = dict(line.split(": ", 1) for line in lines if ": " in line)
                status, body = "405 Method Not Allowed", b""
                if first.startswith("post"):
                    body = self.respond(await reader.readexactly(int(headers["content-length"])))
                    status = "200 OK" if body else "202 Accepted"
                head = f"HTTP/1.1 {status}\r\ncontent-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
                writer.write(head.encode() + body)
        writer.close()

    async def serve_http(self, port: int) -> None:
        server = await asyncio.start_server(self.serve_connection, "127.0.0.1", port, backlog=1024)
        await server.serve_forever()

    def serve_stdio(self) -> None:
        for line in sys.stdin.buffer:
            if response := self.respond(line):
                sys.stdout.buffer.write(response + b"\n")
                sys.stdout.buffer.flush()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int)
    parser.add_argument("--tools", type=int, default=20)
    parser.add_argument("--resources", type=int, default=0)
    parser.add_argument("--outage", type=Path)
    parser.add_argument("--listing", type=Path, help="a JSON list of the tools to list in place of the shop's")
    options = parser.parse_args()
    shop = Shop(options.tools, options.outage, options.resources)
    if options.listing:
        shop.tools = json.loads(options.listing.read_text())
    if options.port:
        asyncio.run(shop.serve_http(options.port))
    else:
        shop.serve_stdio()
