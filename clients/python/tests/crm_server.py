"""An MCP server on stdio, with one tool."""

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("crm", log_level="CRITICAL")


@server.tool()
def find(number: int) -> str:
    if number == 500:
        raise ToolError("the database is locked")
    if number == 404:
        raise ToolError("customer 404 not found")
    return "Ada"


server.run()
