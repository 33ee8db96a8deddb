"""Searches and calls the first match with MCP's own Python client, until the best match is left out.

gateway_search_client.py REQUEST COMMAND ARGUMENT...
"""

import asyncio
import json
import os
import sys

from mcp import Client, StdioServerParameters


async def main() -> None:
    gateway = StdioServerParameters(command=sys.argv[2], args=sys.argv[3:], env=dict(os.environ))
    async with Client(gateway) as client:
        while len(tools := (await client.list_tools()).tools) != 2 or "4000" not in (tools[0].description or ""):
            await asyncio.sleep(0.05)
        rounds: list[dict[str, object]] = []
        found = {}
        while not found.get("best_left_out") and len(rounds) < 10:
            found = (await client.call_tool("search_tools", {"query": sys.argv[1]})).structured_content
            best = found["tools"][0]
            arguments = dict.fromkeys(best["inputSchema"]["required"], "A-7")
            called = await client.call_tool("call_tool", {"name": best["name"], "arguments": arguments})
            rounds.append({"found": found, "called": str(called.content)})
        print(json.dumps({"listed": [tool.name for tool in tools], "rounds": rounds}))


asyncio.run(main())
