"""The adapter for the OpenAI Agents SDK: `watch(agent, health)`.

The SDK turns a tool's exception into a message before any of its hooks run, and drops an MCP result's `isError`. So
this reads a few of its private attributes, which the tests check against the real SDK.
"""

import asyncio
import contextlib
import copy
import functools
import json
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from agents import Agent, FunctionTool, ModelBehaviorError, RunContextWrapper, Tool, get_current_trace
from agents.exceptions import MCPToolCancellationError

from ._client import Client
from ._tools import SkillNames, ToolWatch, blame

__all__ = ["watch"]

AnyAgent = TypeVar("AnyAgent", bound=Agent[Any])
_Invoke = Callable[[Any, str], Awaitable[Any]]

# The SDK's timer starts a little before ours, so a cancellation after this share of a tool's timeout is that timeout.
_TIMEOUT_SHARE = 0.9
# Where an MCP server leaves the text of an error result, for the call that is in progress.
_mcp_errors: ContextVar[list[str]] = ContextVar("skillwatch_mcp_errors")


def watch(agent: AnyAgent, health: Client, *, skills: SkillNames | None = None) -> AnyAgent:
    """Makes `agent` leave faulty tools out of each turn and report every call, and returns it.

    That covers its function tools and MCP servers, its clones, and the agents that it hands off to or uses as tools.
    `skills` maps a tool's name to its skill's, where they differ. The SDK raises if a model calls a tool that is left
    out, unless the run has `RunConfig(tool_not_found_behavior="return_error_to_model")`.
    """
    _watch_agent(agent, ToolWatch(health, skills))
    return agent


def _watch_agent(agent: Agent[Any], tools: ToolWatch) -> None:
    # A subclass, unlike an attribute, survives `clone`.
    base: Any = vars(type(agent)).get("_skillwatch_base", type(agent))

    async def get_all_tools(self: Agent[Any], run_context: RunContextWrapper[Any]) -> list[Tool]:
        for other in _agents_used_by(self):
            if not hasattr(other, "_skillwatch_base"):
                _watch_agent(other, tools)
        offered = tools.offer(await base.get_all_tools(self, run_context), lambda tool: _skill_of(tool, tools))
        return [_observed(tool, tools) for tool in offered]

    agent.__class__ = type(base.__name__, (base,), {"get_all_tools": get_all_tools, "_skillwatch_base": base})


def _agents_used_by(agent: Agent[Any]) -> list[Agent[Any]]:
    others = [getattr(tool, "_agent_instance", None) for tool in agent.tools]
    for handoff in agent.handoffs:
        reference = getattr(handoff, "_agent_ref", None)
        others.append(reference() if reference else handoff)
    return [other for other in others if isinstance(other, Agent)]


def _skill_of(tool: Tool, tools: ToolWatch) -> str | None:
    # Hosted tools run at the model's provider.
    if not isinstance(tool, FunctionTool):
        return None
    binding = tool._mcp_tool_binding
    return tools.skill_of(tool.name, f"{binding[0]}/{binding[1]}" if binding else None)


def _observed(tool: Tool, tools: ToolWatch) -> Tool:
    """A copy of `tool` that reports its calls. Other agents may share the original."""
    skill = _skill_of(tool, tools)
    # An agent that is used as a tool also returns when it only waits for an approval.
    if skill is None or not isinstance(tool, FunctionTool) or tool._is_agent_tool:
        return tool
    if tool._mcp_server_ref and (server := tool._mcp_server_ref()):
        _note_error_results(server)
    # The copy gets invokers of its own. The innermost is the one that turns exceptions into messages.
    tool = copy.copy(tool)
    invoker: Any = tool.on_invoke_tool
    while hasattr(invoker, "__agents_bind_function_tool__") and hasattr(invoker, "_invoke"):
        invoker = invoker._invoke
    if hasattr(invoker, "_invoke_tool_impl"):
        invoker._invoke_tool_impl = _reporting(invoker._invoke_tool_impl, skill, tool.timeout_seconds, tools)
    else:
        tool.on_invoke_tool = _reporting(tool.on_invoke_tool, skill, tool.timeout_seconds, tools)
    return tool


def _reporting(invoke: _Invoke, skill: str, timeout_s: float | None, tools: ToolWatch) -> _Invoke:
    @functools.wraps(invoke)
    async def reporting(context: Any, arguments: str) -> Any:
        trace = get_current_trace()
        call = tools.begin(skill, trace.trace_id if trace and trace.trace_id != "no-op" else None)
        errors: list[str] = []
        token = _mcp_errors.set(errors)
        try:
            result = await invoke(context, arguments)
        except asyncio.CancelledError:
            if timeout_s and call.elapsed_s >= _TIMEOUT_SHARE * timeout_s:
                call.end("error", f"it timed out after {timeout_s:g} s")
            raise
        except MCPToolCancellationError:
            raise
        except Exception as error:
            parsed = _parsed(arguments)
            is_refused = parsed is None or (
                isinstance(error, ModelBehaviorError) and "Invalid JSON input" in str(error)
            )
            call.end("param_error" if is_refused else blame(error, parsed), error)
            raise
        finally:
            _mcp_errors.reset(token)
        if errors:
            call.end(blame(errors[-1], _parsed(arguments)), errors[-1])
        else:
            call.end("ok")
        return result

    return reporting


def _parsed(arguments: str) -> object:
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(arguments or "{}")
    return None


def _note_error_results(server: Any) -> None:
    call_tool = server.call_tool
    if hasattr(call_tool, "_skillwatch"):
        return

    @functools.wraps(call_tool)
    async def noting(*arguments: object, **keywords: object) -> object:
        result = await call_tool(*arguments, **keywords)
        # MCP's SDK renamed the field in its version 2.
        if result.is_error if hasattr(result, "is_error") else result.isError:
            text = " ".join(block.text for block in result.content if block.type == "text")
            _mcp_errors.get([]).append(text or "it answered with an error")
        return result

    vars(noting)["_skillwatch"] = True
    server.call_tool = noting
