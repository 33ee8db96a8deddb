"""The adapter for LangChain: `create_agent(model, tools, middleware=[SkillwatchMiddleware(health)])`."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langchain_core.messages import ToolMessage
from langgraph.prebuilt.tool_node import ToolCallRequest

from ._client import Client
from ._langchain_calls import ToolCalls
from ._tools import SkillNames

__all__ = ["SkillwatchMiddleware"]

T = TypeVar("T")


class SkillwatchMiddleware(AgentMiddleware[Any, Any, Any]):
    """Leaves faulty tools out of each turn, and reports every call. Put it last, so that it sees each retry.

    `skills` maps a tool's name to its skill's, where they differ.
    """

    def __init__(self, health: Client, *, skills: SkillNames | None = None) -> None:
        super().__init__()
        self._calls = ToolCalls(health, skills)

    def _without_faulty(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        tools = self._calls.offer(request.tools)
        left_out = {getattr(tool, "name", "") for tool in request.tools} - {getattr(tool, "name", "") for tool in tools}
        # A provider refuses a request that forces a tool which it lacks.
        if isinstance(request.tool_choice, str) and left_out and (request.tool_choice in left_out or not tools):
            return request.override(tools=tools, tool_choice=None)
        return request.override(tools=tools)

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], T]) -> T:
        return handler(self._without_faulty(request))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[T]]
    ) -> T:
        return await handler(self._without_faulty(request))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], T]) -> T | ToolMessage:
        return self._calls.run(request, handler)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[T]]
    ) -> T | ToolMessage:
        return await self._calls.arun(request, handler)
