"""The adapter for pydantic-ai: `Agent(model, capabilities=[Skillwatch(health)])`."""

import traceback
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from pydantic_ai import ApprovalRequired, CallDeferred, ModelRetry, RunContext, ToolDefinition
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import RunCancelled, SkipToolExecution, UsageLimitExceeded
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from ._client import Client
from ._tools import SkillNames, ToolWatch, blame

__all__ = ["Skillwatch"]

# These pause or end a run, and say nothing of the tool.
_NOT_COUNTED = (ApprovalRequired, CallDeferred, RunCancelled, SkipToolExecution, UsageLimitExceeded)


def _skill_of(tool: ToolDefinition, tools: ToolWatch) -> str | None:
    return tools.skill_of(tool.name, tool.toolset_id and f"{tool.toolset_id}/{tool.name}")


def _asks_for_other_arguments(error: Exception) -> bool:
    """A tool's own `ModelRetry` does. The framework raises one too, for a timeout and for any error of an MCP tool."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return isinstance(error, ModelRetry) and not frame.f_globals.get("__name__", "").startswith("pydantic_ai.")


@dataclass
class _ReportingToolset(WrapperToolset[Any]):
    """A toolset sees an exception before the framework or another capability turns it into a message."""

    tools: ToolWatch

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        call = self.tools.begin(_skill_of(tool.tool_def, self.tools), ctx.run_id)
        try:
            result = await super().call_tool(name, tool_args, ctx, tool)
        except _NOT_COUNTED:
            raise
        except Exception as error:
            call.end(blame(error, tool_args, "param_error" if _asks_for_other_arguments(error) else "error"), error)
            raise
        call.end("ok")
        return result


class Skillwatch(AbstractCapability[Any]):
    """Leaves faulty tools out of each turn, and reports every call, of function tools and all toolsets alike.

    `skills` maps a tool's name to its skill's, where they differ.
    """

    def __init__(self, health: Client, *, skills: SkillNames | None = None) -> None:
        super().__init__()
        self._tools = ToolWatch(health, skills)

    @classmethod
    def get_serialization_name(cls) -> None:
        """It holds a connection, so an agent's spec cannot name it."""

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _ReportingToolset(toolset, self._tools)

    async def prepare_tools(self, ctx: RunContext[Any], tool_defs: list[ToolDefinition]) -> list[ToolDefinition]:
        return self._tools.offer(tool_defs, lambda tool: _skill_of(tool, self._tools))

    async def on_tool_validate_error(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: str | dict[str, Any],
        error: ValidationError | ModelRetry,
    ) -> dict[str, Any]:
        self._tools.begin(_skill_of(tool_def, self._tools), ctx.run_id).end("param_error", error)
        raise error
