"""Reports the calls of a `ToolNode`, for both the LangChain and the LangGraph adapter. It needs only LangGraph."""

import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command
from pydantic import BaseModel, ValidationError

from ._client import Client
from ._errors import validation_problems
from ._tools import Call, SkillNames, ToolWatch, blame

T = TypeVar("T")

# What a `ToolNode` puts around an error for the model. It quotes all the arguments, which must stay out of a report.
_WRAPPING = re.compile(
    r"\A(Error: )?(ToolInvocationError\(.)?Error \w+ tool .*? with error:(\s|\\n)*|\AError: |(\s|\\n)*Please fix .*\Z",
    re.S,
)


class ToolCalls:
    def __init__(self, health: Client, skills: SkillNames | None) -> None:
        self._tools = ToolWatch(health, skills)

    def _skill_of(self, tool: object) -> str | None:
        # A dict stands for a tool of the model's provider, and None for a name that the model made up.
        if not isinstance(tool, BaseTool):
            return None
        mcp = (tool.metadata or {}).get("mcp")
        server = mcp.get("server", {}).get("name") if isinstance(mcp, dict) else None
        return self._tools.skill_of(tool.name, server and f"{server}/{tool.name}")

    def offer(self, tools: Sequence[T]) -> list[T]:
        return self._tools.offer(tools, self._skill_of)

    def run(self, request: ToolCallRequest, execute: Callable[[ToolCallRequest], T]) -> T | ToolMessage:
        skill = self._skill_of(request.tool)
        if not self._tools.is_usable(skill):
            return _refusal(request)
        call = self._tools.begin(skill)
        try:
            result = execute(request)
        except Exception as error:
            _end(call, request, error)
            raise
        _end(call, request, _error_in(result))
        return result

    async def arun(
        self, request: ToolCallRequest, execute: Callable[[ToolCallRequest], Awaitable[T]]
    ) -> T | ToolMessage:
        skill = self._skill_of(request.tool)
        if not self._tools.is_usable(skill):
            return _refusal(request)
        call = self._tools.begin(skill)
        try:
            result = await execute(request)
        except Exception as error:
            _end(call, request, error)
            raise
        _end(call, request, _error_in(result))
        return result


def _refusal(request: ToolCallRequest) -> ToolMessage:
    """A model may call a tool that it remembers from an earlier turn, and a `ToolNode` would run it."""
    name = request.tool_call["name"]
    text = f"The tool {name} is unavailable for now, and was not called."
    return ToolMessage(text, name=name, tool_call_id=request.tool_call["id"], status="error")


def _error_in(result: Any) -> str | None:
    if isinstance(result, ToolMessage):
        return _WRAPPING.sub("", result.text) or "it answered with an error" if result.status == "error" else None
    if isinstance(result, Command) and isinstance(result.update, dict):
        # A handoff passes on the whole history, in which only the last message is about this call.
        messages = result.update.get("messages")
        return _error_in(messages[-1] if isinstance(messages, list) and messages else messages)
    if isinstance(result, list):
        return next(filter(None, map(_error_in, result)), None)
    return None


def _end(call: Call, request: ToolCallRequest, error: str | Exception | None) -> None:
    if error is None:
        call.end("ok")
    # An interrupt, such as for an approval, or a jump to the parent graph.
    elif isinstance(error, GraphBubbleUp):
        return
    elif problems := _bad_arguments(request):
        call.end("param_error", problems)
    else:
        # A `ToolInvocationError` quotes the arguments, and its source does not.
        error = getattr(error, "source", error) if isinstance(getattr(error, "source", None), Exception) else error
        call.end(blame(error, request.tool_call["args"]), error)


def _bad_arguments(request: ToolCallRequest) -> str | None:
    """Checks the arguments again, since a `ToolNode` also blames them for a ValidationError from inside the tool."""
    tool = request.tool
    if tool is None or isinstance(tool.args_schema, dict):
        return None
    try:
        schema = tool.get_input_schema()
        if issubclass(schema, BaseModel):
            schema.model_validate(request.tool_call["args"])
    except ValidationError as error:
        # The other fields are injected, and no business of the model's.
        injected = getattr(schema, "model_fields", {}).keys() - tool.args.keys()
        if any(not problem["loc"] or problem["loc"][0] not in injected for problem in error.errors()):
            return validation_problems(error)
    except Exception:
        # A validator that crashes is the tool's own failure.
        return None
    return None
