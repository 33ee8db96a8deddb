"""The adapter for a LangGraph graph that is built by hand: `WatchedToolNode(tools, health)`."""

from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode

from ._client import Client
from ._langchain_calls import ToolCalls
from ._tools import SkillNames

__all__ = ["WatchedToolNode"]


class WatchedToolNode(ToolNode):
    """A `ToolNode` that reports every call. In the model's node, call `model.bind_tools(node.usable())`.

    `skills` maps a tool's name to its skill's, where they differ. Other keywords are those of `ToolNode`.
    """

    def __init__(
        self,
        tools: Sequence[BaseTool | Callable[..., Any]],
        health: Client,
        *,
        skills: SkillNames | None = None,
        **options: Any,
    ) -> None:
        calls = self._calls = ToolCalls(health, skills)
        outer, async_outer = options.pop("wrap_tool_call", None), options.pop("awrap_tool_call", None)

        # The user's own wrappers go around ours, so that each of their retries counts and their cached replies do not.
        def wrap(request: Any, execute: Any) -> Any:
            return outer(request, lambda one: calls.run(one, execute)) if outer else calls.run(request, execute)

        async def async_wrap(request: Any, execute: Any) -> Any:
            if async_outer:
                return await async_outer(request, lambda one: calls.arun(one, execute))
            return await calls.arun(request, execute)

        # Given only a synchronous wrapper, a `ToolNode` uses it for asynchronous runs too.
        is_sync_only = outer and not async_outer
        super().__init__(tools, wrap_tool_call=wrap, awrap_tool_call=None if is_sync_only else async_wrap, **options)

    def usable(self) -> list[BaseTool]:
        """The tools to offer the model in this turn, which are all but the faulty and disabled ones."""
        return self._calls.offer(list(self.tools_by_name.values()))
