"""The MCP server of the benchmark of cost. Its tools give the order that nginx does, with its schema."""

import argparse
import asyncio
import json
import secrets
from pathlib import Path

from gateway_server import Shop
from rig import ORDER, SCHEMA, Json


class CountingShop(Shop):
    """Adds a byte to the file `tally` for each call."""

    def __init__(self, tools: int, tally: Path) -> None:
        super().__init__(tools, None, 0)
        self.tools = [tool | {"outputSchema": SCHEMA} for tool in self.tools]
        self.tally = tally.open("ab", buffering=0)

    def find_order(self, arguments: Json) -> Json:
        self.tally.write(b".")
        order = ORDER | {"request": secrets.token_hex()[:32]}
        # MCP's libraries send a structured result as text too.
        return {"content": [{"type": "text", "text": json.dumps(order)}], "structuredContent": order}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tools", type=int)
    parser.add_argument("tally", type=Path)
    parser.add_argument("--port", type=int)
    options = parser.parse_args()
    shop = CountingShop(options.tools, options.tally)
    if options.port:
        asyncio.run(shop.serve_http(options.port))
    else:
        shop.serve_stdio()
